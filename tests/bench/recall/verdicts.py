"""Judges a result by what arrived at the host."""

import json

STRETCH = 8


def is_removed(secrets, result):
    """Eight characters in a row of any secret, left anywhere in the result, are a miss."""
    arrived = json.dumps(result)
    return not any(
        secret[start : start + STRETCH] in arrived
        for secret in secrets
        for start in range(max(1, len(secret) - STRETCH + 1))
    )


def is_intact(sent, arrived):
    """Whether all that was sent arrived. A notice may have been added as a key, as an item, or around a string."""
    match sent, arrived:
        case dict(), dict():
            return all(key in arrived and is_intact(value, arrived[key]) for key, value in sent.items())
        case list(), list():
            remaining = iter(arrived)
            return all(any(is_intact(item, candidate) for candidate in remaining) for item in sent)
        case str(), str():
            return sent in arrived
    return sent == arrived


def shows_notice(result):
    """Some hosts show the model only `structuredContent` when there is one, and others only `content`."""
    parts = [result[key] for key in ("content", "structuredContent") if key in result]
    return all("mcpguard" in json.dumps(part).lower() for part in parts)
