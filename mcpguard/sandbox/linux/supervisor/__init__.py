"""The supervisor: a small process between the guard and the server.

It builds the walls, answers the calls that the seccomp filter hands it, and ends the server's whole tree when the
guard is gone. It is a process of its own so that nothing the guard does can stall it, and to outlive its SIGKILL.
It knows nothing of MCP or of policies, and every server's start waits for its imports.

- Starting and ending: `main`, `orders`, `namespaces`, `confine`, `lifetime`, `tree`.
- Taking calls: `loop`, `dispatch`, `syscalls`, `signals`, `events`, `kernel`.
- Files: `view` finds the real path, `access` judges it with `protection`, `targets` and `pointers`, and `opens`,
  `entries`, `metadata` and `lookups` act on it, with `umasks`.
- The other walls: `sockets`, `unix_sockets`, `outsiders`, `limits`, `disk`.
"""
