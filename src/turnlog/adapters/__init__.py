"""Implementations of the core's interfaces for external systems: model providers, PostgreSQL and Temporal."""
