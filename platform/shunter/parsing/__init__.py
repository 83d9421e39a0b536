"""Reading values that people type, and writing values for them to read."""
