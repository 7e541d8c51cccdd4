"""A team gateway with 20 people, beside mcp-proxy in one run: calls a second, and what each person costs."""

import json
import os
import random
import selectors
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing
from pathlib import Path

from mcpguard.guard.message import LARGE_AMONG_PEOPLE
from tests.bench.harness import print_table, scratch
from tests.bench.http import HttpConnection
from tests.bench.loads import answer, source_code
from tests.bench.scaling import FILLINGS
from tests.gateway.harness import Gateway, write_config
from tests.gateway.issuer import Issuer
from tests.gateway.services import Postgres, own_network
from tests.support import TOOLS
from tests.transport.harness import PLAIN_SERVER, Serve, listening

PEOPLE, ROUNDS, SECONDS = 20, 31, 0.25
RULES = "scoped: [{when: {group: interns}, deny: {tool: delete}}, {unless: {scope: work}, deny: {tool: '*'}}]"
BUDGET = "deny: {tool: budgeted, rate: 100000/s}"
LONG_SCANS = {
    "10 MB of source code": ["".join(source_code(1_000_000, 10))],
    "2 MB of issues": [json.dumps(answer("issues", 2_000_000), indent=2)],
    "2 MB of secrets": [FILLINGS["secrets"]() * 2],
    "Secrets, as many as are scanned at once": [FILLINGS["secrets"]()[: LARGE_AMONG_PEOPLE * 9 // 10]],
}


def calls_a_second(connections, tool):
    """Each caller sends its next call as soon as it has the answer."""
    count, began = 0, time.perf_counter()
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            connection.send_call(tool)
            selector.register(connection, selectors.EVENT_READ)
        while selector.get_map():
            for key, _ in selector.select():
                if key.fileobj.receive():
                    count += 1
                    if time.perf_counter() - began < SECONDS:
                        key.fileobj.send_call(tool)
                    else:
                        selector.unregister(key.fileobj)
    return count / (time.perf_counter() - began)


def print_rates(contenders):
    """Short turns in a changing order, each set against mcp-proxy's in its round, since a machine's speed drifts."""
    generator, names = random.Random(1), list(contenders)
    rounds = [
        {name: calls_a_second(*contenders[name]) for name in generator.sample(names, len(names))} for _ in range(ROUNDS)
    ]
    rates = {name: statistics.median(each[name] for each in rounds) for name in names}
    ratios = {name: statistics.median(each[name] / each["mcp-proxy"] for each in rounds) for name in names}
    rows = [[name, round(rates[name]), ratios[name]] for name in names]
    print_table([f"{PEOPLE} callers", "Calls a second", "Times mcp-proxy"], rows)


def family(pid):
    children = [
        int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
    ]
    return [pid, *(descendant for child in children for descendant in family(child))]


def megabytes(gateway):
    """Proportional set sizes, in which shared pages count once, by the kind of process."""
    sizes = dict.fromkeys(["Gateway", "Supervisor", "Bubblewrap", "Server"], 0)
    for pid in family(gateway):
        command = Path(f"/proc/{pid}/cmdline").read_text()
        kind = "Supervisor" if "supervisor" in command else "Server" if PLAIN_SERVER[1] in command else "Bubblewrap"
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text() if command else "\nPss: 0"
        sizes["Gateway" if pid == gateway else kind] += int(rollup.split("\nPss:")[1].split()[0]) * 1024 / 1e6
    return sizes


def growth(before, after, count):
    each = {kind: (after[kind] - before[kind]) / count for kind in before}
    return [*each.values(), sum(each.values()) - each["Server"]]


def processor_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )


def milliseconds_beside(connection, work):
    """The median and the longest of one person's small calls, while another's `work` runs."""
    with ThreadPoolExecutor(1) as pool:
        busy, times = pool.submit(work), []
        while not busy.done():
            times.append(connection.call("small") * 1000)
        busy.result()
    return statistics.median(times), max(times)


def main(stack):
    stack.enter_context(own_network())
    folder, env = stack.enter_context(scratch())
    # The checkout is on the server's import path. Started there, it would get a notice in every answer.
    stack.enter_context(chdir(folder))
    issuer, database = stack.enter_context(Issuer()), stack.enter_context(Postgres())
    brief, listing = ["The build passed."], [json.dumps(answer("issues", 50_000), indent=2)]
    (small := folder / "small.json").write_text(json.dumps({"small": brief, "budgeted": brief, "issues": listing}))
    (large := folder / "large.json").write_text(json.dumps(LONG_SCANS))
    server = [*PLAIN_SERVER, small]

    def gateway(**settings):
        servers = {
            "notes": {"command": server, "read": small},
            "keyed": {"command": server, "read": small, "key": "API_KEY@api.example.com"},
            "large": {"command": [*PLAIN_SERVER, large], "read": large},
        }
        (etc := folder / f"etc-{len(settings)}").mkdir()
        limits = {"requests_per_person": "1000000/min"}
        config = write_config(etc, issuer, servers, policy=f"{RULES}\n{BUDGET}", limits=limits, **settings)
        return stack.enter_context(Gateway("--config", config, env=env | database.env))

    def connect(url, **headers):
        return stack.enter_context(closing(HttpConnection(url, **headers)))

    def person(gateway, number, name="notes"):
        token = issuer.token(f"person-{number}", scope="work", groups=["staff"])
        return connect(f"{gateway.origin}/{name}/mcp", authorization=f"Bearer {token}")

    single = stack.enter_context(Serve("--read", small, command=server, env=env))
    connect(single.url, **single.auth).call("small")  # which compiles the detectors for all
    ours = gateway()
    pid = ours.process.pid
    people = [person(ours, 0)]
    people[0].call("small")
    with_one, worked, began = megabytes(pid), processor_seconds(pid), time.perf_counter()
    people += [person(ours, number) for number in range(1, PEOPLE)]
    start, start_work = time.perf_counter() - began, processor_seconds(pid) - worked

    peer = [TOOLS / "mcp-proxy/bin/mcp-proxy", "--log-level", "ERROR", "--port"]
    proxy = stack.enter_context(listening(lambda port: [*peer, port, "--", *server]))
    shared = gateway(state=database.url)
    sharing = [person(shared, number) for number in range(PEOPLE)]
    proxied = [connect(f"{proxy}/mcp/") for _ in range(PEOPLE)]
    contenders = {
        "mcp-proxy": (proxied, "small"),
        "serve, one token": ([connect(single.url, **single.auth) for _ in range(PEOPLE)], "small"),
        "Gateway": (people, "small"),
        "Gateway, PostgreSQL": (sharing, "small"),
        "Gateway, a budget on every call": (people, "budgeted"),
        "Gateway, PostgreSQL, a budget on every call": (sharing, "budgeted"),
    }
    print_rates(contenders)
    print_rates({"mcp-proxy": (proxied, "issues"), "Gateway, results of 50 KB": (people, "issues")})

    with_all = megabytes(pid)
    for number in range(PEOPLE):
        person(ours, number, "keyed")
    rows = [
        ["With one person", *with_one.values(), ""],
        ["Each further person", *growth(with_one, with_all, PEOPLE - 1)],
        ["Each server with a stand-in", *growth(with_all, megabytes(pid), PEOPLE)],
    ]
    print_table(["MB", *with_one, "Besides the server"], rows)
    starts = [seconds * 1000 / (PEOPLE - 1) for seconds in (start, start_work)]
    print_table(["A person's start, ms", "Of that, the gateway's processor"], [starts])

    reader = person(ours, 1, "large")
    beside = {
        "Nothing": lambda: time.sleep(1),
        "Starts": lambda: [person(ours, number) for number in range(PEOPLE, PEOPLE + 5)],
        **{name: lambda name=name: [reader.call(name) for _ in range(3)] for name in LONG_SCANS},
    }
    rows = [[name, *milliseconds_beside(people[0], work)] for name, work in beside.items()]
    print_table(["A small call, beside another's", "Median, ms", "Longest, ms"], rows)


if __name__ == "__main__":
    with ExitStack() as stack:
        main(stack)
