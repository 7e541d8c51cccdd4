"""The optional libraries."""

from mcpguard.errors import UsageError

_DISTRIBUTIONS = {"sql": ["duckdb"], "otlp": ["opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http"]}


def require_extra(extra: str, purpose: str) -> None:
    import importlib.metadata  # slow to import, and the writer seldom needs it

    try:
        for name in _DISTRIBUTIONS[extra]:
            importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        raise UsageError(
            f"{purpose} needs the `{extra}` extra. Install mcpguard again from the same source with [{extra}], "
            f"or add it to mcpguard's environment: pip install {' '.join(_DISTRIBUTIONS[extra])}"
        ) from None
