"""The Serve page: a server, and a chat with it."""
