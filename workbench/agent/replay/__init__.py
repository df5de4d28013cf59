"""Compiles, checks and times captured kernels in a worker process."""
