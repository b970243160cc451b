"""The live map of a machine: where its parts go, and how each kind is drawn."""
