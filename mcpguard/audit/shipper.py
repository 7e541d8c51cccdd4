"""Ships a log to `audit.otlp` while it is written: `python -m mcpguard.audit.shipper LOG`.

It is a process of its own that reads the file. So a session never waits for a collector, nothing queues up in the
guard's memory, and the last records of a killed guard still leave the machine.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

from mcpguard.audit.otlp import Collector, Shipment
from mcpguard.audit.reader import follow, is_live
from mcpguard.audit.records import decode
from mcpguard.audit.shipping import ENDPOINT

_LONGEST_PAUSE = 30


def ship(path: Path, collector: Collector) -> None:
    shipment = None
    for batch in follow(path):
        for line in batch:
            if record := decode(line):
                shipment = shipment or Shipment(collector, record)
                shipment.add(line, record)
                if shipment.is_full:
                    _deliver(shipment, path)
        if shipment:
            _deliver(shipment, path)
    if shipment:
        shipment.finish()
        _deliver(shipment, path)


def _deliver(shipment: Shipment, path: Path) -> None:
    """Keep trying while the session lasts, and once more after it."""
    pause = 1
    while True:
        live = is_live(path)
        if shipment.send():
            return
        if not live:
            raise SystemExit(1)
        if pause == 1:
            with contextlib.suppress(BrokenPipeError):
                print(
                    "The collector in audit.otlp is not taking records. They are safe in the log, and we keep trying; "
                    "`mcpguard log export --format otlp` sends them later.",
                    flush=True,
                )
        deadline = time.monotonic() + pause
        while time.monotonic() < deadline and is_live(path):
            time.sleep(1)
        pause = min(pause * 2, _LONGEST_PAUSE)


if __name__ == "__main__":
    os.nice(10)
    ship(Path(sys.argv[1]), Collector(os.environ[ENDPOINT]))
