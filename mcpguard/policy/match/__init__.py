"""Whether a rule matches a call, and whether a pattern matches a server.

Calls are untrusted, and servers read the same text in different ways, so a match is yes, no or unknown. Nothing here
may read a policy file, or run a backtracking expression on a call's text.
"""
