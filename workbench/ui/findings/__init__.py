"""A run’s first page, and the charts that go with it."""
