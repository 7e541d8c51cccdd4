"""structlog, without the rich and pygments that it would load for a console renderer that we never use."""

import sys

__all__ = ["BoundLoggerBase"]

# They would cost every guard 20 ms and 5 MB. An entry of None makes structlog take rich for not installed.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
try:
    from structlog import BoundLoggerBase
finally:
    if sys.modules["rich"] is None:
        del sys.modules["rich"]
