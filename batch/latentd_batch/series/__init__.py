"""Jobs whose rows depend on those before them."""
