"""Other formats, read as fields and batches."""
