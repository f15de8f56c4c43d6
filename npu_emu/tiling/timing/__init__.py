"""Estimates of a device's time: formulas on shapes, with a few fitted constants."""
