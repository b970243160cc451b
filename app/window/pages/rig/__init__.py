"""The Rig page: the machine, live."""
