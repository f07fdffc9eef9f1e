"""Linear algebra: definite and sparse matrices, and sums over ranges."""
