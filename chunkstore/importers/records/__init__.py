"""Avro and TFRecord as tables. `recordio/` reads their files."""
