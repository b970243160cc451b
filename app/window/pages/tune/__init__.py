"""The Tune page: setting a run up, following it, and its verdict."""
