"""The code that runs inside the sandbox, as its first process, so the server never opens a file that a command wrote.

It runs on the system's interpreter, and can import only this package and the standard library of Python 3.9.
"""
