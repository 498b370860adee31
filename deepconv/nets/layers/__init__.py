"""The built-in layers, one family in each file."""
