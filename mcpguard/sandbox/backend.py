"""The seam between a portable plan and one system's way of enforcing it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcpguard.sandbox.plan import Plan
    from mcpguard.sandbox.server import Server


class Backend(ABC):
    """Starts one server. Make it early: it prepares in the background, and needs no care if it is never used."""

    @abstractmethod
    def start(self, plan: "Plan") -> "Server":
        """Returns at once, while the server boots. Raises GuardError if the plan cannot be enforced here."""
