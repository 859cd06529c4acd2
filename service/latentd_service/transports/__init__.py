"""Each transport converts a message, calls the handler, and converts the answer."""
