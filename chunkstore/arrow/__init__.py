"""Arrow types and arrays, for the kind "arrow", the importers and the exporters. All of it needs pyarrow."""
