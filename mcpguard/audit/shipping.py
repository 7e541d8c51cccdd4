"""Starts the shipper, without loading OpenTelemetry into the guard."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from mcpguard.notices import tell_user

ENDPOINT = "MCPGUARD_OTLP_ENDPOINT"  # not an argument: command lines are public, and a URL may hold a password


def start_shipper(path: Path, endpoint: str) -> None:
    shipper = subprocess.Popen(
        [sys.executable, "-P", "-m", "mcpguard.audit.shipper", path.absolute()],
        env=os.environ | {ENDPOINT: endpoint},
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
