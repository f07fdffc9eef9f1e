"""Traced arrays: their elements, their shapes, and functions of whole arrays."""
