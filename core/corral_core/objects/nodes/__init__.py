"""Finding a node: all of them in order, and as columns for questions about many at once."""
