"""Fits the constants of the time model to published times, and cross-validates it."""
