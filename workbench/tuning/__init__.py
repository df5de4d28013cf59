"""Search spaces, strategies and the pool of worker processes. No torch, no Qt."""
