"""Metered reads from research vendors: one client for each, whose methods are the tools."""
