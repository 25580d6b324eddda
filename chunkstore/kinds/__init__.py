"""What a component can hold, and the Field that describes it."""
