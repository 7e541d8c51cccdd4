"""Every method of the five revisions and the official extensions, and how they belong together."""

from collections.abc import Mapping
from dataclasses import dataclass

from mcpguard.protocol.messages import fold

SAMPLING = "sampling/createMessage"
ELICITATION = "elicitation/create"
ROOTS = "roots/list"
CANCELLED = "notifications/cancelled"
SUBSCRIPTION = "subscriptions/listen"
HANDSHAKES = frozenset({"initialize", "server/discover"})

LIFECYCLE = HANDSHAKES | {"ping", "notifications/initialized", CANCELLED, "notifications/progress"}
"""No policy can stop these."""

LEGACY_SETUP = frozenset({"initialize", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"})
"""Each sets up what lasts for a legacy session."""

MULTI_ROUND = {"tools/call": "tool", "prompts/get": "prompt", "resources/read": "resource"}
"""Calls that may be answered with `input_required`, and the kind of thing that each names."""

TARGETS = MULTI_ROUND | dict.fromkeys(["resources/subscribe", "resources/directory/read", "skills/get"], "resource")
"""Requests that name a tool, prompt or resource."""

_LISTS = ("tools/list", "prompts/list", "resources/list")
_TASK_METHODS = ("tasks/get", "tasks/result", "tasks/list", "tasks/cancel")


@dataclass(frozen=True)
class Vocabulary:
    """What one side may send. Each method maps to the features that it serves, if it is not one itself."""

    methods: Mapping[str, tuple[str, ...]]
    capabilities: Mapping[str, tuple[str, ...]]
    """What the other side announces, and the methods that this invites."""


def _features(*methods: str) -> dict[str, tuple[str, ...]]:
    return dict.fromkeys(methods, ())


FROM_HOST = Vocabulary(
    methods={
        **_features(*HANDSHAKES, "ping", "notifications/initialized", CANCELLED, "notifications/progress"),
        **_features(*_LISTS, *MULTI_ROUND, "resources/templates/list", "resources/directory/read"),
        **_features("completion/complete", "logging/setLevel", "skills/list", "skills/get"),
        **dict.fromkeys(["resources/subscribe", "resources/unsubscribe"], ("resources/read",)),
        **dict.fromkeys([*_TASK_METHODS, "tasks/update"], ("tools/call",)),
        SUBSCRIPTION: (*_LISTS, *MULTI_ROUND),
        "notifications/roots/list_changed": (ROOTS,),
        "notifications/tasks/status": (SAMPLING, ELICITATION),
    },
    capabilities={
        "tools": ("tools/list", "tools/call"),
        "prompts": ("prompts/list", "prompts/get"),
        "resources": ("resources/list", "resources/templates/list", "resources/read"),
        "completions": ("completion/complete",),
        "logging": ("logging/setLevel",),
        "tasks": ("tasks/get",),
    },
)

FROM_SERVER = Vocabulary(
    methods={
        **_features("ping", CANCELLED, "notifications/progress", SAMPLING, ELICITATION, ROOTS),
        **dict.fromkeys(_TASK_METHODS, (SAMPLING, ELICITATION)),
        **{f"notifications/{listing}_changed": (listing,) for listing in _LISTS},
        **dict.fromkeys(["notifications/tasks", "notifications/tasks/status"], ("tools/call",)),
        "notifications/message": ("logging/setLevel",),
        "notifications/resources/updated": ("resources/read",),
        "notifications/elicitation/complete": (ELICITATION,),
        "notifications/subscriptions/acknowledged": (*_LISTS, *MULTI_ROUND),
    },
    capabilities={"sampling": (SAMPLING,), "elicitation": (ELICITATION,), "roots": (ROOTS,)},
)

_FOLDED = frozenset(map(fold, [*FROM_HOST.methods, *FROM_SERVER.methods]))


def resembles_known(method: str) -> bool:
    """True for another spelling of a protocol method, and for one sent by the wrong side."""
    return fold(method.partition("\0")[0].strip()) in _FOLDED


def is_notification(method: str) -> bool:
    return method.startswith("notifications/")
