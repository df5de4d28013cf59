"""The live tuning view."""
