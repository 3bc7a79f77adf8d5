"""Declaring tools, and the one path by which they are called."""
