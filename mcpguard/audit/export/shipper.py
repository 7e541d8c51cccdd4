"""Ships a log to `audit.otlp` while it is written: `python -m mcpguard.audit.export.shipper LOG`.

It is a process of its own that reads the file. So a session never waits for a collector, nothing queues up in the
guard's memory, and the last records of a killed guard still leave the machine.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from mcpguard.audit.reader import follow, is_live
from mcpguard.audit.records import decode
from mcpguard.notices import tell_user

if TYPE_CHECKING:
    from mcpguard.audit.export.otlp import Shipment

_ENDPOINT = "MCPGUARD_OTLP_ENDPOINT"  # not an argument: command lines are public, and a URL may hold a password
_LONGEST_PAUSE = 30


def start_shipper(path: Path, endpoint: str) -> None:
    shipper = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, path.absolute()],
        env=os.environ | {_ENDPOINT: endpoint},
        # It outlives the guard for a moment, and must not hold the host's pipes open.
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        bufsize=0,
    )
    threading.Thread(target=_pass_on_notices, args=[shipper], daemon=True).start()


def _pass_on_notices(shipper: subprocess.Popen[bytes]) -> None:
    with shipper:
        for line in shipper.stdout or ():
            tell_user(line.decode().rstrip())
    if shipper.returncode:
        tell_user("Shipping to audit.otlp has stopped. `mcpguard log export --format otlp` sends what is missing.")


def _ship(path: Path, endpoint: str) -> None:
    from mcpguard.audit.export.otlp import Collector, Shipment  # the guard itself never loads OpenTelemetry

    collector = Collector(endpoint)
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


def _deliver(shipment: "Shipment", path: Path) -> None:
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
    _ship(Path(sys.argv[1]), os.environ[_ENDPOINT])
