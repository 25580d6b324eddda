"""Components and commits: a dataset as it is stored."""
