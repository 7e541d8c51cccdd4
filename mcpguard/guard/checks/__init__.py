"""The checks on a message. `pipeline.py` lists them in order.

A check reads a message and returns a verdict. It never changes the message and never sends anything.
"""
