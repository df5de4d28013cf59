"""The use cases, shared by the commands and the window."""
