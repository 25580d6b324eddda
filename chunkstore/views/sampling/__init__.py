"""Views that draw rows anew in each epoch: `mix` and `sample`."""
