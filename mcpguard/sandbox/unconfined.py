"""The backend for `--no-sandbox`: no walls, though the server's processes still end with the guard."""

from typing import TYPE_CHECKING

from mcpguard.sandbox.backend import Backend
from mcpguard.sandbox.server import Server, SupervisorProcess

if TYPE_CHECKING:
    from mcpguard.sandbox.plan import Plan


class UnconfinedBackend(Backend):
    def __init__(self) -> None:
        self._supervisor = SupervisorProcess(is_confined=False)

    def start(self, plan: "Plan") -> Server:
        assert plan.confinement is None, "this backend would ignore the plan's walls"
        self._supervisor.send({"argv": plan.argv, "env": plan.env, "cwd": plan.cwd, "walls": None})
        return Server(self._supervisor, plan)
