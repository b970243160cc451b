"""What tuning leaves behind: profiles, and the history of runs."""
