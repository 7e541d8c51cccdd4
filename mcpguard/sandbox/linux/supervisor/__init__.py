"""The supervisor: a small process between the guard and the server.

It builds the walls, answers the calls that the seccomp filter hands it, and ends the server's whole tree when the
guard is gone. It is a process of its own so that nothing the guard does can stall it, and to outlive its SIGKILL.
The server's start waits for `main`, `confine`, `namespaces` and `kernel`, so those import next to nothing.
"""
