"""What the Rig page says of a machine, as plain data: its limit, its findings, and the facts of each part."""
