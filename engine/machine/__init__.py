"""What the computer has, and what this process may use of it."""
