"""Runs one command in the sandbox. As a script it prints the outcome, so that it can run in another namespace."""

import json
import os
import select
import sys
from concurrent.futures import ThreadPoolExecutor

from mcpguard.grants import Grants
from mcpguard.launch.parsing import parse_command
from mcpguard.launch.programs import resolve_program
from mcpguard.network.hosts import HostGrant
from mcpguard.sandbox.start import start_program


def run(command, network, ceilings=()):
    granted, *ceilings = [tuple(map(HostGrant.parse, hosts)) for hosts in (network, *ceilings)]
    grants = Grants(network=granted, network_ceilings=tuple(ceilings))
    program = resolve_program(parse_command(command, "client"), grants, confined=True, report=lambda _: None)
    server = start_program(program, grants)
    with ThreadPoolExecutor() as pool:
        stdout, stderr, events = pool.submit(_text, server.stdout), pool.submit(_text, server.stderr), []
        status = pool.submit(server.wait)
        while select.select([server.events], [], []) and (more := server.read_events()) is not None:
            events += more
        outcome = {"status": status.result(), "stdout": stdout.result(), "stderr": stderr.result(), "events": events}
    server.close()
    return outcome


def _text(pipe):
    os.set_blocking(pipe, True)
    return b"".join(iter(lambda: os.read(pipe, 1 << 16), b"")).decode()


if __name__ == "__main__":
    json.dump(run(*json.loads(sys.argv[1])), sys.stdout)
