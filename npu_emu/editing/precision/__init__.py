"""Fits a model's values to the dtypes of a chip."""
