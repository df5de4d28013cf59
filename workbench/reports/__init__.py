"""Report data, and a renderer for each format."""
