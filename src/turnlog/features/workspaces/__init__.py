"""Workspaces: a folder for each thread, in which the sandbox and coding agents work."""
