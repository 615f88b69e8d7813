"""Reads and checks workflow files."""
