"""Tables whose rows come from several machines, hosts or customers, each with a baseline of its own."""
