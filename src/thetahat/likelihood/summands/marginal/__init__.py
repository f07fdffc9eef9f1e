"""The likelihood with latent normal coefficients integrated out.

In the subscripts of sums, n is a row, c and e are channels, g is a group, k a node, and a, i and j are effects.
"""
