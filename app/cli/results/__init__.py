"""What each command prints last with `--json`. These are plain data, and import no kernel."""
