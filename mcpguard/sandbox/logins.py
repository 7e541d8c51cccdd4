"""Gives a server one AWS profile or one kube context, as files that hold nothing of the user's other logins.

A login that needs a helper program, as single sign-on and assumed roles do, is resolved outside the sandbox. The server
gets only the short-lived result, which is renewed while it runs.
"""

import base64
import configparser
import contextlib
import io
import json
import os
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mcpguard import folders
from mcpguard.errors import GuardError, UsageError
from mcpguard.network.hosts import HostGrant
from mcpguard.paths import is_under, remove_folder
from mcpguard.sandbox import login_folders
from mcpguard.sandbox.environment import trusted_program

_AWS_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_AWS_SETTINGS = ("region", "output", "endpoint_url", "use_fips_endpoint", "use_dualstack_endpoint")
_AWS_INDIRECT = ("role_arn", "sso_session", "sso_start_url", "credential_process", "login_session")
_KUBE_FILES = ("certificate-authority", "client-certificate", "client-key")
_KUBE_SECRETS = ("token", "password", "client-key-data", "clientKeyData")
_HELPER_SECONDS = 25  # hosts wait about 30 s for a server
_SHORTEST_RENEWAL = 30

Entry = dict[str, Any]


def offers(path: str) -> list[str]:
    """The logins that could be granted in place of a refused path, the one that the plain line would use first."""
    for kind, source in _SOURCES.items():
        if any(is_under(path, [_store(file)]) for file in source.files()):
            with contextlib.suppress(GuardError):
                reader = source()
                return [f"{kind}:{name}" for name in sorted(reader.names, key=lambda name: name != reader.current)]
    return []


def hosts(logins: Sequence[str]) -> tuple[HostGrant, ...]:
    """The hosts that these logins are good for, where a login names its own."""
    found = [source.host(name) for source, name in _chosen(logins)]
    return tuple(filter(None, found))


class Handover:
    """The folder that a server reads its logins from. Renewal ends when the folder is removed."""

    def __init__(self, logins: Sequence[str], writable: Sequence[str], untrusted: Sequence[str]) -> None:
        self.variables: dict[str, str] = {}
        self.secrets: dict[str, str] = {}
        self._writable, self._untrusted = writable, untrusted
        self.folder = login_folders.make()
        try:
            for source, name in _chosen(logins):
                source.hand_over(name, self)
        except BaseException:
            remove_folder(str(self.folder))
            raise

    def write(self, name: str, text: str) -> str:
        folders.write_atomically(self.folder / name, text.encode())
        return str(self.folder / name)

    def keep_fresh(self, name: str, source: "_Source", argv: list[str], env: Mapping[str, str] = {}) -> str:
        """Runs a helper now and before each expiry. Returns the file that holds what it printed."""
        if planted := [file for file in source.files() if is_under(os.path.realpath(file), self._writable)]:
            raise GuardError(f"{planted[0]} names a program to run, and lies in a write grant. Narrow the grant.")
        program = trusted_program(argv[0], self._untrusted) if "/" not in argv[0] else os.path.realpath(argv[0])
        if not program or is_under(program, self._writable):
            raise GuardError(f"This login needs `{argv[0]}`. Install it on PATH, outside the server's grants.")

        def renew() -> float | None:
            printed = _run_helper([program, *argv[1:]], env)
            self.write(name, json.dumps(printed))
            fields = printed.get("status", printed)
            secret_keys = ("SecretAccessKey", "SessionToken", *_KUBE_SECRETS)
            self.secrets |= {f"{name} {key}": fields[key] for key in secret_keys if key in fields}
            expiry = fields.get("Expiration") or fields.get("expirationTimestamp")
            return datetime.fromisoformat(expiry).timestamp() if expiry else None

        if expiry := renew():
            threading.Thread(target=self._renew_until_removed, args=(renew, expiry), daemon=True).start()
        return str(self.folder / name)

    def _renew_until_removed(self, renew: Callable[[], float | None], expiry: float | None) -> None:
        while expiry:
            # Short steps, since a sleep does not count the time for which the machine is suspended.
            due = time.time() + max((expiry - time.time()) / 2, _SHORTEST_RENEWAL)
            while time.time() < due:
                time.sleep(_SHORTEST_RENEWAL)
                if not self.folder.is_dir():
                    return
            with contextlib.suppress(GuardError, OSError):  # the server's own error will say that it has expired
                expiry = renew()


def _run_helper(argv: list[str], env: Mapping[str, str]) -> Entry:
    try:
        done = subprocess.run(
            argv, env={**os.environ, **env}, cwd="/", input="", capture_output=True, text=True, timeout=_HELPER_SECONDS
        )
        if done.returncode:
            raise ValueError(done.stderr.strip()[-500:] or f"it exited with status {done.returncode}")
        return dict(json.loads(done.stdout))
    except (OSError, ValueError, TypeError, subprocess.TimeoutExpired) as error:
        raise GuardError(f"{argv[0]} gave no login: {error}\nSign in from a terminal, then start again.") from None


class _Source(ABC):
    """One tool's store of logins."""

    names: list[str]
    current: str | None
    """The one that the tool uses unless told otherwise."""

    @staticmethod
    @abstractmethod
    def files() -> list[str]: ...

    def host(self, name: str) -> HostGrant | None:
        return None

    @abstractmethod
    def hand_over(self, name: str, handover: Handover) -> None: ...


class _Aws(_Source):
    def __init__(self) -> None:
        self._profiles: dict[str, dict[str, str]] = {}
        config, credentials = self.files()
        for file in (config, credentials):
            parser = configparser.RawConfigParser(strict=False, default_section="")
            try:
                parser.read(file, encoding="utf-8-sig")
            except (configparser.Error, UnicodeError) as error:  # its text would quote the line
                raise GuardError(f"{file} is not a valid AWS file ({type(error).__name__}).") from None
            for section in parser.sections():
                if file == credentials or section == "default":
                    self._profiles.setdefault(section, {}).update(parser[section])
                elif section.startswith("profile "):
                    name = section.removeprefix("profile ").strip().strip("\"'")
                    self._profiles.setdefault(name, {}).update(parser[section])
        self.names = list(self._profiles)
        usual = "default" if "default" in self.names and "AWS_ACCESS_KEY_ID" not in os.environ else None
        self.current = os.environ.get("AWS_PROFILE") or usual

    @staticmethod
    def files() -> list[str]:
        usual = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
        return [os.path.expanduser(os.environ.get(variable) or path) for variable, path in usual.items()]

    def hand_over(self, name: str, handover: Handover) -> None:
        profile = self._profiles[name]
        settings = {key: profile[key] for key in _AWS_SETTINGS if key in profile}
        keys = {key: profile[key] for key in _AWS_KEYS if key in profile}
        if any(key in profile for key in _AWS_INDIRECT):
            export = ["aws", "configure", "export-credentials", "--format", "process", "--profile", name]
            keys = {"credential_process": f'/bin/cat "{handover.keep_fresh("aws-session", self, export)}"'}
        handover.secrets |= {key.upper(): keys[key] for key in _AWS_KEYS if key in keys}
        section = name if name == "default" else f"profile {name}"
        handover.variables |= {
            "AWS_PROFILE": name,
            "AWS_CONFIG_FILE": handover.write("aws-config", _as_ini(section, settings)),
            "AWS_SHARED_CREDENTIALS_FILE": handover.write("aws-credentials", _as_ini(name, keys)),
        }


def _as_ini(section: str, values: Mapping[str, str]) -> str:
    parser, text = configparser.RawConfigParser(default_section=""), io.StringIO()
    parser[section] = values
    parser.write(text)
    return text.getvalue()


class _Named(NamedTuple):
    entry: Entry
    folder: str
    """Where its relative paths start."""


class _Kube(_Source):
    def __init__(self) -> None:
        import yaml

        self._entries: dict[tuple[str, str], _Named] = {}
        self.current = None
        for file in filter(os.path.isfile, self.files()):  # the first file that states a thing wins
            try:
                config = yaml.safe_load(Path(file).read_bytes()) or {}
                self.current = self.current or config.get("current-context") or None
                for kind in ("context", "cluster", "user"):
                    for item in config.get(f"{kind}s") or ():
                        named = _Named(dict(item.get(kind) or {}), os.path.dirname(os.path.abspath(file)))
                        self._entries.setdefault((kind, str(item["name"])), named)
            except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
                raise GuardError(f"{file} is not a valid kubeconfig.") from None
        self.names = [name for kind, name in self._entries if kind == "context"]

    @staticmethod
    def files() -> list[str]:
        listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
        return [os.path.expanduser(file) for file in listed.split(os.pathsep) if file]

    def _part(self, context: str, kind: str) -> _Named:
        name = self._entries["context", context].entry.get(kind)
        return self._entries.get((kind, str(name)), _Named({}, "/"))

    def host(self, name: str) -> HostGrant | None:
        url = urlsplit(self._part(name, "cluster").entry.get("server", ""))
        return HostGrant.parse(url.netloc.rpartition("@")[2]) if url.hostname else None

    def hand_over(self, name: str, handover: Handover) -> None:
        context = self._entries["context", name].entry
        cluster, user = (_with_files_inside(self._part(name, kind)) for kind in ("cluster", "user"))
        if helper := user.get("exec"):
            command, version = helper["command"], helper["apiVersion"]
            command = os.path.join(self._part(name, "user").folder, command) if "/" in command else command
            request = {"apiVersion": version, "kind": "ExecCredential", "spec": {"interactive": False}}
            env = {item["name"]: item["value"] for item in helper.get("env") or ()}
            env["KUBERNETES_EXEC_INFO"] = json.dumps(request)
            file = handover.keep_fresh("kube-session", self, [command, *(helper.get("args") or ())], env)
            user["exec"] = {"apiVersion": version, "command": "/bin/cat", "args": [file], "interactiveMode": "Never"}
        handover.secrets |= {f"kube {key}": str(user[key]) for key in _KUBE_SECRETS if key in user}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": context}],
            "clusters": [{"name": context.get("cluster"), "cluster": cluster}],
            "users": [{"name": context["user"], "user": user}] if context.get("user") else [],
        }
        handover.variables["KUBECONFIG"] = handover.write("kubeconfig", json.dumps(config, default=str))


def _with_files_inside(named: _Named) -> Entry:
    entry = dict(named.entry)
    try:
        for key in _KUBE_FILES:
            if path := entry.pop(key, None):
                entry[f"{key}-data"] = base64.b64encode(Path(named.folder, path).read_bytes()).decode()
        if path := entry.pop("tokenFile", None):
            entry["token"] = Path(named.folder, path).read_text().strip()
    except OSError as error:
        raise GuardError(f"The kubeconfig names {error.filename}: {error.strerror}.") from None
    return entry


_SOURCES: dict[str, type[_Source]] = {"aws": _Aws, "kube": _Kube}


def _store(file: str) -> str:
    """The tool's own folder, or only the file where it was put elsewhere."""
    folder = os.path.dirname(file)
    return os.path.realpath(folder if os.path.basename(folder) in (".aws", ".kube") else file)


def _chosen(logins: Sequence[str]) -> list[tuple[_Source, str]]:
    """A login without a name is the current one, if there is any. One with a name takes its place."""
    chosen = []
    for kind, source_type in _SOURCES.items():
        given = {login.partition(":")[2] for login in logins if login.partition(":")[0] == kind}
        if len(names := sorted(given - {""})) > 1:
            raise UsageError(f"A server gets one {kind} login, and this one is given {' and '.join(names)}.")
        if not given:
            continue
        source = source_type()
        if name := names[0] if names else source.current:
            if name not in source.names:
                known = ", ".join(source.names) or "none"
                raise UsageError(f"There is no {kind} login {name!r} in {' or '.join(source.files())}. Found: {known}.")
            chosen.append((source, name))
    return chosen
