"""The only way out of the sandbox, and the one model of hosts that grants, ceilings and URL matchers share.

`hosts`, `access` and `urls` are pure functions. `gateway` runs in the supervisor: it judges each connection, dials it
and relays it. Nothing here may import the policy or the sandbox, or need Landlock, seccomp or /proc.
"""
