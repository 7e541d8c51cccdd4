"""A supervisor that has been started and waits for its orders."""

import os
import subprocess
import sys

from mcpguard import folders

_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); from mcpguard.sandbox.linux.supervisor.main import main; "
    "main(*map(int, sys.argv[2:]))"
)


class Standby:
    """Holds our ends of its pipes. It ends when `control` is closed, so one that gets no orders needs no care."""

    def __init__(self) -> None:
        (their_stdin, self.stdin), (self.stdout, their_stdout), (self.stderr, their_stderr) = (os.pipe() for _ in "012")
        (their_control, self.control), (self.events, their_events) = os.pipe(), os.pipe()
        python = [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
        self.process = subprocess.Popen(
            [*python, "-c", _BOOT, folders.INSTALL.parent, str(their_control), str(their_events)],
            stdin=their_stdin,
            stdout=their_stdout,
            stderr=their_stderr,
            pass_fds=(their_control, their_events),
            start_new_session=True,  # out of reach of the terminal, and of a host that kills our whole group
        )
        for descriptor in (their_stdin, their_stdout, their_stderr, their_control, their_events):
            os.close(descriptor)
