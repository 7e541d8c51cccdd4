"""Reads policy files and decides what a server may be given and asked.

`files.PolicyFiles` reads the files and binds them into an `engine.Policy`, which is all that the guard sees.
`load` turns YAML into layers, `match` holds rules against calls, and `organisation` finds and signs the
administrator's files. A decision does no I/O: what it needs of the world arrives as `Facts`. Nothing here may import
the guard or the sandbox, and a start without a policy file imports no YAML, pydantic or RE2.
"""
