"""The wiring, from a command line to a running session. It is the one package that knows all the others.

`startup` loads the policy and starts the server. `relay` then drives a `session` between the host and that server,
and `output` delivers and logs what the guard decides. `client` and `serve` supply other hosts than stdio, and
`learning` drafts a policy from a finished session.

It decides nothing about a message, and only `cli` may import it.
"""
