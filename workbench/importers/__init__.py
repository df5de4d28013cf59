"""Readers that turn traces, snapshots and captures into runs."""
