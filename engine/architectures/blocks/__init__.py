"""What architectures are made of. A block reads the normalised row and delivers its result to a destination."""
