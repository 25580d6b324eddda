"""Views that change what a row is: patches, clips, windows and flattened streams."""
