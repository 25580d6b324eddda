"""Rows as Arrow batches, and those as files."""
