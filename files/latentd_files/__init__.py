"""Files and object stores to rows, and results to files."""
