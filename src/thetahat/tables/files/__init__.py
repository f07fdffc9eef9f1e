"""Reads the table in a file as people save it, and writes tables of results."""
