"""Lazy rows, derived from tables and from each other."""
