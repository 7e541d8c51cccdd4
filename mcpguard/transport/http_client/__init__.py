"""`run --url`: a remote server as the server's end of a relay.

Each module uses the next: `connect` checks the user's flags, `peer` gives each message a task, `conversation` renews
expired sessions, `session` speaks Streamable HTTP or the older SSE transport, and `endpoint` makes the requests.
What comes back goes through `pending` to the guard.

It judges no message, and sends credentials only to the origin that the user named.
"""
