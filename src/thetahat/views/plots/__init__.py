"""Matplotlib plots. Each takes the axes to draw on."""
