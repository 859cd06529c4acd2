"""Photographs, as a backbone's patch features."""
