"""Views that crop, resize and augment images."""
