"""DIMM temperatures."""
