"""Training data: reading a bounded sample of it, working out its schema, and splitting it."""
