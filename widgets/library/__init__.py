"""Views of the library: its list, one model, the quants on the hub, and a download."""
