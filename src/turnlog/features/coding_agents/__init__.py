"""Coding agents: agents whose turns are run by a coding CLI, over the Agent Client Protocol (ACP)."""
