"""`serve`: HTTP clients as the host's end of a relay.

`listener` runs uvicorn, with our `connection`. `routes` checks each request with `access` and finds its channel among
the `sessions`. A channel hands the message to the guard, and puts what comes back on the right one of the `responses`.

`team` takes the place of `access` and `sessions` where many people sign in with OAuth.

It judges no message, and knows nothing of policies or sandboxes: `app/serve.py` supplies the guarded servers.
"""
