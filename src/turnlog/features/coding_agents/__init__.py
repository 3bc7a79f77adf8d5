"""Coding CLIs as agents, over the Agent Client Protocol."""
