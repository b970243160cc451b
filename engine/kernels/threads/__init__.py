"""How workers walk a program, share its tasks and wait for one another."""
