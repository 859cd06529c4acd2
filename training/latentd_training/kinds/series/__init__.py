"""Rows that come in time order."""
