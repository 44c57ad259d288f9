"""Holding calls to a `RateLimit`."""
