"""Whether only an administrator can change a file, and where a path leads if nobody else's symlinks count."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from mcpguard.errors import UsageError

_MAX_SYMLINKS = 40  # as the kernel


class Trust:
    """Knows which accounts count as administrators of the organisation's folder."""

    def __init__(self, organisation: Path) -> None:
        # Whoever owns the folder above the organisation's could replace it anyway. For /etc, that is root.
        self._owners = {0, os.stat("/").st_uid, organisation.parent.stat().st_uid}

    def require(self, path: str) -> None:
        """Raises unless nobody else can change `path`, a folder above it or a symlink on the way."""
        steps = list(self._walk(path, every_link=True))
        for step, status in steps:
            if status is None:
                return  # reading it will say so
            # In a sticky folder such as /tmp, others can add entries but cannot replace ours.
            is_sticky_parent = status.st_mode & stat.S_ISVTX and step != steps[-1][0]
            if status.st_uid not in self._owners:
                raise _untrusted(path, f"{step} belongs to user {status.st_uid}", f"chown -h root {step}")
            if status.st_mode & 0o022 and not stat.S_ISLNK(status.st_mode) and not is_sticky_parent:
                raise _untrusted(path, f"{step} is writable by others", f"chmod go-w {step}")

    def resolve(self, path: str) -> str:
        """Follows only an administrator's symlinks, or a user could widen `~/projects` by linking it to `/`."""
        *_, (last, _) = self._walk(path, every_link=False)
        return last

    def _walk(self, path: str, *, every_link: bool) -> Iterator[tuple[str, os.stat_result | None]]:
        current, links, pending = "/", 0, path.split("/")[::-1]
        while pending:
            step = os.path.normpath(os.path.join(current, pending.pop()))
            try:
                status = os.lstat(step)
            except OSError:
                status = None
            yield step, status
            if status and stat.S_ISLNK(status.st_mode) and links < _MAX_SYMLINKS:
                if not every_link and status.st_uid not in self._owners:
                    yield os.path.join(step, *pending[::-1]), None
                    return
                target, links = os.readlink(step), links + 1
                current = "/" if target.startswith("/") else current
                pending += target.split("/")[::-1]
            else:
                current = step


def _untrusted(path: str, cause: str, fix: str) -> UsageError:
    return UsageError(
        f"{path}: the organisation's policy cannot be trusted, because {cause}\n"
        f"No server starts until an administrator runs: {fix}"
    )
