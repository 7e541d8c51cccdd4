import hashlib
import json
import re
import resource
import signal
import stat
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpguard import folders
from mcpguard.audit import chain
from mcpguard.audit.writer import BODY_LIMIT, CHECKPOINT_EVERY, LogError, LogFull, SessionLog
from mcpguard.errors import GuardError
from tests.audit.support import Recorder, eventful, finding, log, records


def test_every_line_has_the_header_and_links_to_the_one_before():
    session = eventful().close()
    previous = "0" * 64
    for number, line in enumerate(session.path.read_bytes().splitlines(), 1):
        record = json.loads(line)
        assert list(record)[:6] == ["v", "seq", "time", "session", "event", "prev"]
        assert (record["v"], record["seq"], record["session"], record["prev"]) == (1, number, session.id, previous)
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", record["time"])
        previous = hashlib.sha256(line).hexdigest()
    assert [record["event"] for record in records(session.path)[-2:]] == ["end", "checkpoint"]


def test_the_log_its_folder_and_the_key_are_private(tmp_path):
    session = Recorder(tmp_path / "new" / "logs")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (session.path, session.path.parent, chain.key_file())]
    assert modes == [0o600, 0o700, 0o600]


def test_a_record_is_on_file_when_the_call_returns():
    session = Recorder()
    session.request("read")
    assert records(session.path)[-1]["tool"] == "read"


def test_events_pass_through_the_redactor():
    def scrub(fields):
        return json.loads(json.dumps(fields).replace("hunter", "*"))

    session = SessionLog(folders.logs(), scrub=scrub, content="redacted", max_size=1 << 20)
    session.event("start", command=["hunter"])
    session.event("stderr", text="hunter")
    session.close(reason="hunter")
    assert b"hunter" not in session.path.read_bytes()
    assert records(session.path)[1]["text"] == "*"


def test_exact_numbers_and_half_emojis_are_kept():
    session = Recorder()
    arguments = {"big": 10**40, "exact": Decimal("0.10000000000000000001"), "half": "\ud83d"}
    session.request("\ud83d", arguments)
    record = json.loads(session.path.read_bytes().splitlines()[-1], parse_float=Decimal)
    assert (record["tool"], record["message"]["params"]["arguments"]) == ("\ud83d", arguments)


@settings(max_examples=25)
@given(character=st.sampled_from('xé€😀"\n'), shift=st.integers(0, 4))
def test_a_long_answer_keeps_its_start_in_whole_characters(character, shift):
    session = Recorder()
    wire = json.dumps({"result": "x" * shift + character * BODY_LIMIT}, ensure_ascii=False).encode()
    session.log.message({}, wire, whole=False)
    record = records(session.close().path)[1]
    start = record["message_start"].encode()
    assert wire.startswith(start) and BODY_LIMIT - 4 < len(start) <= BODY_LIMIT
    assert (record["message"], record["size"], record["digest"]) == (None, len(wire), hashlib.sha256(wire).hexdigest())


def test_the_hosts_requests_are_kept_whole_but_stderr_is_cut():
    session = Recorder()
    text = "é" * BODY_LIMIT
    session.request("write", {"text": text})
    session.event("stderr", text=text)
    request, stderr = records(session.path)[1:]
    assert request["message"]["params"]["arguments"]["text"] == text
    assert (stderr["text"], stderr["size"]) == (text[: BODY_LIMIT // 2], 2 * BODY_LIMIT)


@pytest.mark.parametrize(("content", "is_kept"), [("metadata", False), ("redacted", True)])
def test_metadata_mode_keeps_no_body_in_any_record(content, is_kept):
    session = Recorder(content=content)
    found = [{**finding("pii", "email"), "path": ["payroll"]}]
    id = session.request("read", {"path": "payroll"}, facts={"resolved": {"/payroll": "/payroll"}}, reason="payroll")
    session.result(id, "read", "payroll" * BODY_LIMIT, findings=found)
    session.event("stderr", text="payroll")
    session.event("stdout", text="payroll")
    lines = session.close().path.read_bytes().splitlines()[1:5]
    assert [b"payroll" in line for line in lines] == [is_kept] * 4
    assert is_kept or all(json.loads(line)["size"] and json.loads(line)["digest"] for line in lines)


def test_checkpoints_come_by_count_and_on_request_but_not_when_idle():
    session = Recorder()
    for _ in range(CHECKPOINT_EVERY):
        session.request("read")
    session.log.checkpoint()
    session.log.checkpoint()
    checkpoints = [record["seq"] for record in records(session.path) if record["event"] == "checkpoint"]
    assert checkpoints == [CHECKPOINT_EVERY + 1, CHECKPOINT_EVERY + 3]


def test_past_max_size_nothing_more_is_taken_and_the_log_is_sealed():
    session = Recorder(max_size=5000)
    with pytest.raises(LogFull, match=r"audit\.max_size"):
        session.request("write", {"text": "x" * 5000})
    with pytest.raises(LogFull):
        session.request("small")
    session.log.checkpoint()
    assert [record["event"] for record in records(session.close().path)] == ["start", "end", "checkpoint"]
    assert log("verify").status == 0


def test_a_write_that_fails_halfway_leaves_no_half_line():
    session = Recorder()
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        with pytest.raises(LogError, match="File too large"):
            session.request("write", {"text": "x" * (1 << 24)})
        session.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert log("verify").status == 0


def test_a_sealed_log_takes_nothing_more():
    session = Recorder().close().close()
    with pytest.raises(LogError, match="sealed"):
        session.request("late")
    assert log("verify").status == 0


def test_a_session_that_cannot_start_leaves_no_file(tmp_path):
    with pytest.raises(LogFull):
        Recorder(tmp_path, max_size=10)
    assert not list(tmp_path.iterdir())


def test_a_bad_folder_or_key_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LogError, match="Cannot write the log"):
        Recorder(tmp_path / "file" / "logs")
    chain.key_file().write_text("{}")
    with pytest.raises(GuardError, match="damaged"):
        Recorder()


def test_the_writer_loads_none_of_the_readers_libraries():
    code = "import sys, mcpguard.audit.writer; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"duckdb", "jinja2", "opentelemetry", "pydantic", "structlog", "mcpguard.audit.reader"} & set(loaded)
