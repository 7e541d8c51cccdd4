"""Chooses the logs that `log prune` may delete."""

from datetime import UTC, datetime

from mcpguard.audit import chain
from mcpguard.audit.reader import Session


def is_expired(session: Session, cutoff: datetime) -> bool:
    """Only a file that we named and wrote, that no guard has open, and that was last written before `cutoff`."""
    named = chain.FILE_NAME.fullmatch(session.path.name)
    is_ours = named and named["session"] == session.id and (session.start.public_key or not session.size)
    if not is_ours or session.path.is_symlink() or session.is_live():
        return False
    written = datetime.fromtimestamp(session.path.stat().st_mtime, UTC)
    return max(written, session.start.time) < cutoff
