"""Finds and reads policy files, and says where the paths in them start."""

import codecs
import hashlib
import os
import posixpath
import stat
from collections.abc import Mapping
from typing import NamedTuple, Self

from mcpguard import folders
from mcpguard.errors import UsageError
from mcpguard.paths import normal_path
from mcpguard.policy.decisions import Source
from mcpguard.policy.load.trust import Trust

MAX_FILE_SIZE = 8 << 20  # 1,000 rules take about 100 KiB

FileStamp = tuple[int, ...] | None


def file_stamp(path: str) -> FileStamp:
    """A value that changes whenever the file or folder does. None if it does not exist."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def shipped_names() -> list[str]:
    return sorted(path.stem for path in folders.shipped("policies").glob("**/*.yaml"))


def read_text(path: str) -> str:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UsageError(f"{path}: this is not a file\nGive the path of a file.")
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_SIZE + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UsageError(f"{path}: cannot be read: {cause}\nCheck the path and the file's mode.") from None
    if len(content) > MAX_FILE_SIZE:
        raise UsageError(f"{path}: larger than {MAX_FILE_SIZE >> 20} MiB\nSplit it into several files.")
    try:
        return content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: not UTF-8 text\nSave the file as UTF-8.") from None


class PolicyFile(NamedTuple):
    """Where one policy file is: on disk, or inside a bundle."""

    path: str
    trust: Trust | None = None
    """Set for the organisation's layers."""
    bundle: Mapping[str, str] | None = None
    member: str = ""
    """The file's name within the bundle at `path`."""
    is_shipped: bool = False
    serial: int | None = None
    expires: int | None = None
    """Both are the bundle's."""

    @classmethod
    def named(cls, reference: str, folder: str = ".") -> Self:
        """A bare name is always a shipped policy, so that nothing in the working directory can stand in for one."""
        if "/" in reference or "." in reference:
            return cls(os.path.abspath(os.path.join(folder, os.path.expanduser(reference))))
        for shelf in ("", "servers"):
            if os.path.isfile(path := folders.shipped("policies") / shelf / f"{reference.lower()}.yaml"):
                return cls(str(path), is_shipped=True)
        raise UsageError(
            f"no policy named {reference!r} is shipped\n"
            f"Write ./{reference} for a file, or one of: {', '.join(shipped_names())}."
        )

    def extended(self, reference: str) -> Self:
        """The file that an entry of this file's `extends` names."""
        file = self.named(self._expanded(reference), os.path.dirname(self.path))
        if self.bundle is not None and not file.is_shipped:
            return self._replace(member=posixpath.normpath(posixpath.join(posixpath.dirname(self.member), reference)))
        return file._replace(trust=self.trust)

    @property
    def name(self) -> str:
        return f"{self.path}#{self.member}" if self.member else self.path

    @property
    def key(self) -> tuple[str, str]:
        """Equal for all paths that lead to the same file."""
        return (os.path.realpath(self.path), self.member)

    def read(self) -> Source:
        if self.bundle is not None:
            if self.member not in self.bundle:
                raise UsageError(f"{self.name}: not in the bundle\nExtend files by relative paths, and sign again.")
            text = self.bundle[self.member]
        else:
            if self.trust and not self.is_shipped:  # shipped policies are as safe as our own code
                self.trust.require(self.path)
            text = read_text(self.path)
        return Source(
            self.name,
            text,
            hashlib.sha256(text.encode()).hexdigest(),
            self.trust is not None,
            self.serial,
            self.expires,
        )

    def absolute(self, path: str) -> str:
        return normal_path(os.path.join(os.path.dirname(self.path), self._expanded(path)))

    def resolved(self, path: str) -> str:
        """An absolute path after the symlinks that the file's author can be taken to mean."""
        return self.trust.resolve(path) if self.trust else os.path.realpath(path)

    def _expanded(self, path: str) -> str:
        if not self.trust or not path.startswith("~"):
            return os.path.expanduser(path)
        import pwd

        try:
            return pwd.getpwuid(os.getuid()).pw_dir + path[1:]  # never HOME, which the user sets
        except KeyError:
            raise UsageError(
                f"{self.name}: `~` has no meaning for user {os.getuid()}, who has no account\nAdd one to this system."
            ) from None
