"""Changing a dataset: the lease, commits, appends and assignments."""
