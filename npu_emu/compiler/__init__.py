"""The graph of device operators, and the passes that lower it."""
