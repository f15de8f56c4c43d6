"""What any program of this kind needs, and that knows nothing of an NPU."""
