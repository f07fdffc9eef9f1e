"""The likelihood explorer. Python computes every number on a grid, and the page only looks them up."""
