"""What runs on a GPU, and the driver calls that get it there."""
