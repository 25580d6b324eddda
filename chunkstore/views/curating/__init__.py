"""Views that sort, match, deduplicate and split rows by their values."""
