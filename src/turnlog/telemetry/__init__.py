"""Traces, metrics and logs. They are derived from committed events, and never affect a turn."""
