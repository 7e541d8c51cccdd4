"""HTTP on either side of the guard: `remote` reaches a server, and `service` takes hosts."""

from importlib.util import find_spec

from mcpguard.errors import UsageError


def require_extra(feature: str) -> None:
    if not all(map(find_spec, ["mcp", "httpx2", "uvicorn", "httptools"])):
        raise UsageError(
            f"{feature} needs the `http` extra, which is not installed.\n"
            "Install mcpguard again with it, from the same path or git URL: pip install '.[http]'"
        )
