"""Where mcpguard keeps its files, and how it writes them."""

import os
from pathlib import Path

import platformdirs

ORGANISATION = Path("/etc/mcpguard")
INSTALL = Path(__file__).resolve().parent

_DIRS = platformdirs.PlatformDirs("mcpguard", appauthor=False)


def private(folder: Path) -> Path:
    """Create `folder` and its missing parents with mode 0700."""
    if not folder.is_dir():
        private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def state() -> Path:
    """Keys, pins, approvals, tokens and logs."""
    return private(_DIRS.user_state_path)


def data() -> Path:
    """Servers' private homes and fetched packages."""
    return private(_DIRS.user_data_path)


def cache() -> Path:
    """Files that can be rebuilt, such as the compiled detectors."""
    return private(_DIRS.user_cache_path)


def logs() -> Path:
    return private(state() / "logs")


def shipped(kind: str) -> Path:
    """The shipped `policies` or `profiles`. A wheel has them inside the package, a checkout beside it."""
    packaged = INSTALL / "shipped"
    return (packaged if packaged.is_dir() else INSTALL.parent) / kind


def write_atomically(path: Path, content: bytes, *, mode: int = 0o600, replace: bool = True) -> None:
    """Readers see the old file or the whole new one. Without `replace`, the first writer wins."""
    import tempfile  # most starts write nothing before the launch

    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as draft:
        try:
            draft.write(content)
            draft.flush()
            os.chmod(draft.name, mode)
            os.fsync(draft.fileno())
            (os.replace if replace else os.link)(draft.name, path)
        except FileExistsError:
            pass
        finally:
            Path(draft.name).unlink(missing_ok=True)
