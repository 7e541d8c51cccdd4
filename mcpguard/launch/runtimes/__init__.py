"""Finds the interpreter that a command would get outside the sandbox, and the files that it needs inside.

It only reads files. The one program that it runs is the user's own version manager, to resolve a shim.
"""
