"""Plain data, units and errors."""
