"""Writes the int8 layers of a deploy model, and makes them of QDQ pairs."""
