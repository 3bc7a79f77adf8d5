"""Callers, their rights and roles, and who may approve a call."""
