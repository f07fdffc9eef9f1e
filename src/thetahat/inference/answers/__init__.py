"""From a fit to what is reported: ratios, means and contrasts, survival curves, and the states of new rows."""
