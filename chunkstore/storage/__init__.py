"""Bytes under keys, on any medium."""
