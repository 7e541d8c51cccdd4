"""Decides what happens to each message between a host and a server: forward it, edit it, ask the user, or refuse it.

Start at `session.py`. This package does no I/O: it reads and acts only through the interfaces in `ports.py`, so live
sessions, dry runs and replays all run the same checks. It may not import the sandbox, the state or a transport.
"""
