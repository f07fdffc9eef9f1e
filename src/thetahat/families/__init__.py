"""Families describe distributions; they do not fit."""
