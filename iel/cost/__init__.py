"""Learned models of time and power."""
