"""Moved to `secrets.values`."""

from mcpguard.detect.secrets.values import looks_random

__all__ = ["looks_random"]
