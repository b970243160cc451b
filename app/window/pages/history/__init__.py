"""The History page: earlier tuning runs."""
