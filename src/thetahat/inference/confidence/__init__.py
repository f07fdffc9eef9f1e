"""The methods behind an interval. `inference.intervals` chooses among them."""
