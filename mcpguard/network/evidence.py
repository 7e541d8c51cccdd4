"""What the server did on the network, as events for the log. The supervisor folds the repeats."""

from collections.abc import Callable
from dataclasses import dataclass

from mcpguard.network.rules import Address
from mcpguard.network.upstream import authority

Event = dict[str, str | int]


@dataclass(frozen=True)
class Target:
    address: Address
    port: int
    name: str | None
    """The name that led the server there, if it used one."""

    @property
    def host(self) -> str:
        return self.name or str(self.address)

    def __str__(self) -> str:
        return authority(self.host, self.port)


class Evidence:
    def __init__(self, report: Callable[[Event], None]) -> None:
        self._report = report

    def connection(self, target: Target) -> None:
        self._record("connection", host=target.host, address=str(target.address), port=target.port)

    def refused_connection(self, target: Target, notice: str, grant: str | None = None) -> None:
        notice = f"{notice}. To allow it: {grant}" if grant else f"{notice}."
        where: Event = {"host": target.host, "address": str(target.address), "port": target.port}
        self._record("refused_connection", **where, grant=grant, notice=notice)

    def refused_name(self, name: str, grant: str | None) -> None:
        notice = grant and f"Refused to look up {name}. To allow it: {grant} (add :PORT unless it is 443 or 80)."
        self._record("refused_name", host=name, grant=grant, notice=notice)

    def datagram(self) -> None:
        self._record("refused_connection", notice="Dropped a UDP datagram: grants open TCP only.")

    def too_many(self, limit: int) -> None:
        self._record("refused_connection", notice=f"Refused a connection, because the server already has {limit} open.")

    def _record(self, kind: str, **fields: str | int | None) -> None:
        self._report({"kind": kind, **{name: value for name, value in fields.items() if value}, "count": 1})
