"""The models on this machine and on the hub, each with its fit and its speed."""
