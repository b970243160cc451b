"""The other side of a server: asking one, and telling other programs how to."""
