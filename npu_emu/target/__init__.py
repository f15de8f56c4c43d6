"""What a model is converted for: the chips, their arithmetic, and what we know of ATC."""
