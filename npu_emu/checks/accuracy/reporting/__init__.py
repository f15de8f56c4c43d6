"""The report of a comparison, with its charts and notes."""
