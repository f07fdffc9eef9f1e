"""Intervals, tests, checks and studies."""
