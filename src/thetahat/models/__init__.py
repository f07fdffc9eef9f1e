"""Binds a family and data into one objective."""
