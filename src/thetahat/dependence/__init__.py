"""Models of rows that are not independent."""
