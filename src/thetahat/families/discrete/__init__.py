"""Families of counts and categories, one to a file."""
