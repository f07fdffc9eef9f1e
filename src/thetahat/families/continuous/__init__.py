"""Families with a density, one to a file."""
