"""Small images, as their pixels."""
