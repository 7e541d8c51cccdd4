"""A world for decisions to ask, and shorthands."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field

from mcpguard.grants import Grants
from mcpguard.policy.engine import Policy
from mcpguard.policy.load.builder import LayerBuilder
from mcpguard.policy.load.sources import PolicyFile


@dataclass
class World:
    home: str | None = field(default_factory=lambda: os.path.expanduser("~"))
    cwd: str = "/nowhere/cwd"
    grants: tuple = ()
    known_labels: frozenset = frozenset()
    charged: Counter = field(default_factory=Counter)

    def resolve(self, path):
        return os.path.realpath(path)

    def labels(self):
        return self.known_labels

    def used(self, budget, within):
        return self.charged[budget]


def effect(policy, name, arguments=None, *, kind="tool", world=None, definition=None):
    return policy.decide(kind, name, arguments or {}, world or World(), definition).effect


def in_memory(*documents, flags=None):
    """A policy with one layer for each JSON value, for tests that need very many."""
    builder, layers = LayerBuilder(), []
    for number, document in enumerate(documents):
        files = {"policy.yaml": json.dumps(document, ensure_ascii=False)}
        layers += builder.layers(PolicyFile(f"/nowhere/{number}", None, files, "policy.yaml"))
    return Policy(layers, flags or Grants(), builder.sources, {})
