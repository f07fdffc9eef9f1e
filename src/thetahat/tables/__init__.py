"""Columns, labels and responses, from whatever table or file holds them."""
