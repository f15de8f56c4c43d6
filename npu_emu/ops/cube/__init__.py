"""The operators of the cube unit: convolutions and matrix products."""
