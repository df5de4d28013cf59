"""Kernel Workbench: profile, inspect and tune PyTorch and Triton code."""

__version__ = "0.1.0"
