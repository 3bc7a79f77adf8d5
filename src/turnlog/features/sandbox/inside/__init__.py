"""Runs inside the sandbox, as its first process, so the server never opens what a command has left.

The interpreter is the system's: only the standard library of Python 3.9 and this package can be imported.
"""
