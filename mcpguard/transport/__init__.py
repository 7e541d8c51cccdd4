"""Carries lines between the guard and its two peers, over pipes or HTTP.

`peer.py` is the interface that every transport implements. A transport judges no message, and may not import `app`.
"""
