"""The only way out of the sandbox. `gateway.Egress` decides and carries; `settings` prepares the server for it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcpguard.sandbox.egress.gateway import Egress

__all__ = ["Egress"]


def __getattr__(name: str) -> object:
    # The launcher imports `settings` before the server starts, and should not pay for the rest.
    if name != "Egress":
        raise AttributeError(name)
    from mcpguard.sandbox.egress.gateway import Egress

    return Egress
