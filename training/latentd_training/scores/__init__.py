"""Anomaly scores. Each is a module that is exported into the scorer."""
