"""What trials stand for: the named workloads, files of a user's own requests, and the text that is read."""
