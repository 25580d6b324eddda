"""Changing a dataset that keeps its versions. docs/history.md gives the protocol."""
