"""Log-likelihoods, and the ways to combine them."""
