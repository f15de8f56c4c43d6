"""Pictures. Each function gives a matplotlib Figure; they need the `plots` extra."""
