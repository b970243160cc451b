"""Views of a chat: a model's text, shown as text."""
