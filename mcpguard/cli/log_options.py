from mcpguard.cli.log.options import open_archive, progress, require_sessions, session_options, since_option
from mcpguard.cli.options import json_option
from mcpguard.cli.output import counted, print_columns

__all__ = [
    "counted",
    "json_option",
    "open_archive",
    "print_columns",
    "progress",
    "require_sessions",
    "session_options",
    "since_option",
]
