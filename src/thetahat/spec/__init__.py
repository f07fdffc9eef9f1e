"""Errors, domains and the ways to specify a parameter."""
