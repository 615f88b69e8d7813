"""Searches, as a pure core."""
