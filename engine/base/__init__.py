"""What every other part shares: settings, events, errors, units and files."""
