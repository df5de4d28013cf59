"""The desktop window: the only Qt and pyqtgraph code."""
