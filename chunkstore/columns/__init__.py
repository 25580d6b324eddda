"""The columns that a batch holds."""
