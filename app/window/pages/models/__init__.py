"""The Models page: the library, and the hub."""
