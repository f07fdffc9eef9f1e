"""Ways to add up rows."""
