"""Which server this is. Its home and pins are stored under `key`, and an organisation's rules match the rest."""

import hashlib
import re
from typing import Literal, NamedTuple


class Identity(NamedTuple):
    name: str
    """`--name`, or a default taken from the source. The user chooses it, so it proves nothing."""
    kind: Literal["npm", "pypi", "program", "url"]
    source: str
    """The package's name, the absolute path of the program or its script, or the URL."""
    version: str | None = None
    """The installed version of a package, once known."""
    command: tuple[str, ...] = ()
    """The command as the user gave it."""

    @property
    def key(self) -> str:
        """A name for the server that is safe as a file name. It does not depend on the version or the arguments."""
        digest = hashlib.sha256(repr((self.name, self.kind, self.source)).encode()).hexdigest()
        return f"{re.sub(r'[^A-Za-z0-9_-]+', '-', self.name).strip('-')[:48] or 'server'}-{digest[:16]}"
