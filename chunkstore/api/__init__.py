"""What users hold: datasets, arrays and views."""
