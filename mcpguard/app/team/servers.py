"""One of a gateway's servers: its policy for each caller, and a sandbox, home and keys of their own."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlsplit

import anyio
import anyio.to_thread

from mcpguard import folders
from mcpguard.app.relay import relay
from mcpguard.app.startup import Setup, prepare, start_server
from mcpguard.app.team import apart
from mcpguard.app.team.config import ServerConfig, TeamConfig
from mcpguard.caller import Caller
from mcpguard.errors import GuardError, UsageError
from mcpguard.identity import Identity
from mcpguard.launch.parsing import parse_command
from mcpguard.network.keys import Key
from mcpguard.policy import delegation, keys, personal, settings
from mcpguard.policy.decisions import RuleRef
from mcpguard.policy.files import PolicyFiles
from mcpguard.policy.layers import Layer
from mcpguard.policy.load.sources import file_stamp
from mcpguard.state.people import SharedBudgets
from mcpguard.state.store import Store
from mcpguard.transport.http_client.connect import PLAIN_HTTP_VARIABLE, checked_url, read_headers
from mcpguard.transport.http_client.peer import RemotePeer
from mcpguard.transport.http_server.team.offers import OwnKey, Suppliers
from mcpguard.transport.peer import Peer, ServerPeer

_MAX_REMEMBERED = 20_000
_NOT_ADDED_YET = "key-not-added-yet-0000000000000000"


class TeamServer:
    """An `Offer`. Making one checks its config and fetches its package, so a reload does that on a thread."""

    def __init__(self, config: ServerConfig, team: TeamConfig, store: Store, threads: anyio.CapacityLimiter) -> None:
        self.config = config
        self.path = config.path
        self._team = team
        self._store = store
        self._threads = threads
        self._invocation = invocation = config.invocation
        self.is_remote = invocation.url is not None
        if invocation.url:
            self._url = checked_url(invocation.url, os.environ.get(PLAIN_HTTP_VARIABLE, ""))
            self._headers = read_headers(invocation.header_env, invocation.header_files)
            self._identity = Identity(str(invocation.name), "url", invocation.url)
        else:
            self._headers = {}
            self._identity = parse_command(invocation.command, invocation.name).identity
        self.name = self._identity.name
        self._read_policy()
        self._first_sources = self._files.sources
        self._check()

    def is_like(self, newer: "TeamServer") -> bool:
        """Whether its processes are what the newer one would start."""
        is_same_policy = self._first_sources == newer._first_sources
        return is_same_policy and (self.config, self._headers) == (newer.config, newer._headers)

    def refresh(self) -> None:
        """Running sessions take up changed rules by themselves, and report a broken edit."""
        if any(file_stamp(path) != seen for path, seen in self._files.stamps.items()):
            with contextlib.suppress(GuardError):
                self._read_policy()

    def own_keys(self, caller: Caller) -> Sequence[OwnKey]:
        if (found := self._own_keys.get(caller)) is None:
            policy = self._files.bind(self._invocation.grants, self._identity, caller)
            policy.admit(self._identity, sandboxed=True, log_dir=self._invocation.log_dir)
            if len(self._own_keys) >= _MAX_REMEMBERED:
                self._own_keys.clear()
            found = self._own_keys[caller] = self._own(policy.grants.keys)
        return found

    def every_own_key(self) -> Sequence[OwnKey]:
        stated = [key for layer in self._layers for key in keys.summed([layer], ())]
        flags = [*self._invocation.grants.keys, *stated]
        return self._own(keys.summed((), [key for key in flags if key.origin is None]))

    def missing_scopes(self, caller: Caller, rules: Sequence[RuleRef]) -> Sequence[str]:
        return delegation.missing_scopes(self._layers, self._identity, caller, rules)

    async def run(self, caller: Caller, keys: Suppliers, host: Peer, launching: anyio.Semaphore) -> None:
        async with launching:
            setup = await anyio.to_thread.run_sync(self._prepare, caller, keys, limiter=self._threads)
            server = await anyio.to_thread.run_sync(self._start, setup, keys, limiter=self._threads)
        await relay(setup, host, server)

    def _read_policy(self) -> None:
        self._files = PolicyFiles.read(self._invocation.policies, organisation=folders.ORGANISATION)
        self._layers = [layer for layer in self._files.layers if _may_apply(layer, self._identity)]
        self._own_keys: dict[Caller, Sequence[OwnKey]] = {}
        self.scopes = delegation.offered_scopes(self._layers)
        common = [layer for layer in self._layers if not layer.observes and not _selects_people(layer)]
        self.message_limit = settings.limits(common).message_size
        self.audit = settings.audit(common)

    def _check(self) -> None:
        own, site = self.every_own_key(), self._team.site
        if unknown := self.config.exchanges.keys() - {key.name for key in own}:
            raise UsageError(f"{self.name}: {min(unknown)} is to be exchanged, and is not among its people's own keys.")
        if not site.client_id and (needed := [key.name for key in own if key.is_required or key.exchange]):
            raise UsageError(
                f"{self.name}: each person has their own {needed[0]}, and for that the gateway must be a client of the "
                "issuer.\nGive it a client id and a secret. For one key that all share, give the key a `from`."
            )
        try:
            setup = self._setup_for(Caller(site.issuer, "nobody"))
        except GuardError:
            if not any(map(_selects_people, self._layers)):  # otherwise it may be for some people only
                raise
        else:
            apart.refuse_grants_of_own_files(setup, self._team)

    def _own(self, granted: Sequence[Key]) -> list[OwnKey]:
        exchanges = self.config.exchanges
        if self.is_remote:
            hosts = (str(urlsplit(self._identity.source).hostname),)
            return [OwnKey(name, hosts, True, False, exchanges.get(name)) for name in filter(None, [self.config.key])]
        return [
            OwnKey(
                key.name,
                () if key.is_plain else tuple(map(str, key.hosts)),
                key.is_required,
                not key.is_plain,
                exchanges.get(key.name),
            )
            for key in granted
            if key.origin is None
        ]

    def _setup_for(self, caller: Caller) -> Setup:
        command = tuple(personal.named(word, caller) for word in self._invocation.command)
        return prepare(self._invocation._replace(command=command), caller)

    def _prepare(self, caller: Caller, keys: Suppliers) -> Setup:
        setup = self._setup_for(caller)
        apart.make_personal_folders(setup)
        apart.refuse_grants_of_own_files(setup, self._team)
        # A key that the person lacks must never be looked for among the service's own.
        grants = setup.policy.grants
        kept = tuple(key for key in grants.keys if key.origin or key.is_required or key.name in keys)
        setup.policy.grants = grants._replace(keys=kept)
        suppliers = {key.name: keys.get(key.name, partial(str, _NOT_ADDED_YET)) for key in kept if key.origin is None}
        return setup._replace(
            program=setup.program and apart.with_own_data(setup.program, caller),
            store=self._store,
            budgets=SharedBudgets(self._store, caller.person_key, self.name),
            key_suppliers=suppliers,
        )

    def _start(self, setup: Setup, keys: Suppliers) -> ServerPeer:
        if not self.is_remote:
            return start_server(setup)
        headers, name = dict(self._headers), self.config.key or ""
        if name in keys:
            value = keys[name]()
            headers |= {self.config.header: value} if self.config.header else {"authorization": f"Bearer {value}"}
        peer = RemotePeer(self._url, headers)  # without a sign-in, since the service's would be everyone's
        if name in keys:
            peer.given = {**peer.given, f"{name} token": value}
        return peer


def _may_apply(layer: Layer, server: Identity) -> bool:
    """Whether it applies to this server for anyone."""
    lists = [scope.when.servers for scope in layer.scopes if scope.when.servers]
    return all(any(pattern.resembles(server) for pattern in patterns) for patterns in lists)


def _selects_people(layer: Layer) -> bool:
    audiences = [audience for scope in layer.scopes for audience in (scope.when, scope.unless) if audience]
    return any(each.users or each.groups or each.agents or each.scopes for each in audiences)
