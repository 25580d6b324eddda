"""The two operations behind every read: check and decode chunks, then gather rows from a table of their addresses."""
