"""What the search believes of settings that it has tried, and of those that it has not."""
