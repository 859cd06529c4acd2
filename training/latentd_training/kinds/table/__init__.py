"""Tables and arrays."""
