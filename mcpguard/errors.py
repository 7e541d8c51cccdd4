"""Faults that a user can act on. The command line prints them, redacted, without a traceback."""


class GuardError(Exception):
    """The message names the cause and, where there is one, the fix."""

    exit_status = 1


class UsageError(GuardError):
    """Bad usage or bad policy."""

    exit_status = 2
