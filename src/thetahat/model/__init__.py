"""A model, its parameters, and how it is bound to data."""
