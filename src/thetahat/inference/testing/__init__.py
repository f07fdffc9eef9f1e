"""Tests of restrictions, of nested fits and of terms."""
