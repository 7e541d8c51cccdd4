"""Framing, strict JSON, message kinds and what differs between revisions. Knows no policy."""
