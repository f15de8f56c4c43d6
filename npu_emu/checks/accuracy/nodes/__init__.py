"""What each node does on a sample that is followed one node at a time."""
