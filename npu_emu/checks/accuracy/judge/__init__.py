"""Whether a model's outputs are close enough. docs/accuracy.md states the principle."""
