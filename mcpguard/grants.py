"""What a server is given. Policy produces these values and the sandbox enforces them."""

from collections.abc import Mapping
from typing import NamedTuple

from mcpguard.errors import UsageError
from mcpguard.network.hosts import HostGrant
from mcpguard.network.keys import Key


class Grants(NamedTuple):
    """The sum of every layer's `sandbox:` and the command line's flags. Paths are absolute."""

    profile: str = "default"
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: tuple[HostGrant, ...] = ()
    env: tuple[str, ...] = ()
    """Names of variables to pass on."""
    settings: Mapping[str, str] = {}
    """Variables to set, from `--env NAME=VALUE`."""
    logins: tuple[str, ...] = ()
    """As `parse_login` returns them."""
    memory: int | None = None
    """Bytes. None leaves it to the profile, as for `processes`."""
    processes: int | None = None
    protect: bool = True
    quiet: tuple[str, ...] = ()
    """Hosts, and paths, whose refusal is logged without a notice or a prompt."""
    ask: bool = True
    """Whether the user may be asked for more."""
    install_scripts: bool = False
    may_build: bool = True
    """False where a layer or a ceiling says `install_scripts: false`. The user's agreement then counts for nothing."""
    memory_ceiling: int | None = None
    """Lowers the profile's limit where `memory` is None, and never raises it."""
    processes_ceiling: int | None = None
    disk: int | None = None
    """Bytes that the server's private folders may hold. None leaves it to the profile."""
    disk_ceiling: int | None = None
    network_ceilings: tuple[tuple[HostGrant, ...], ...] = ()
    """The `network` of each ceiling. The relay holds every connection to these too, once its address is known."""
    keys: tuple[Key, ...] = ()
    """Their hosts are in `network` too, and their names are in neither `env` nor `settings`."""
    ruled_hosts: tuple[HostGrant, ...] = ()
    """The hosts that request rules are about."""

    @property
    def decrypted_hosts(self) -> tuple[HostGrant, ...]:
        return (*self.ruled_hosts, *(host for key in self.keys if not key.is_plain for host in key.hosts))


def parse_login(text: str) -> str:
    """`aws:PROFILE` or `kube:CONTEXT`. Without a name it is the one that the tool would use by itself."""
    kind, colon, name = text.strip().partition(":")
    if kind.lower() not in ("aws", "kube") or (colon and not name.strip()) or not name.isprintable():
        raise UsageError(
            f"{text!r} is not a login\nWrite aws:PROFILE or kube:CONTEXT, or aws or kube for the current one."
        )
    return kind.lower() + colon + name.strip()
