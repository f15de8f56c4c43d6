"""A deploy model against the float model that it was made of."""
