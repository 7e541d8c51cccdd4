import codecs
import hashlib
import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpguard.audit import chain
from mcpguard.audit.reader import Archive
from mcpguard.audit.verify import Status, trusted_keys, verify
from mcpguard.protocol.wire import encode
from tests.audit.support import Recorder, eventful, hostile, log


@pytest.fixture
def sealed():
    """Line 6 is a checkpoint, and line 12 the seal."""
    session = Recorder()
    session.call("one")
    session.call("two")
    session.log.checkpoint()
    session.call("three")
    session.call("four")
    return session.close().path


def verdict_on(path, lines):
    path.write_bytes(b"".join(lines))
    outcome = log("verify", "--json", path)
    assert outcome.status == 1
    return outcome.json[0]


def status_of(path):
    archive = Archive([], lambda problem: None)
    return verify(archive, archive.select([str(path)])[0], trusted_keys(())).status


def rechained(lines, key=None):
    """What a forger makes of changed lines: the numbers and hashes fit again and, with a key, the signatures."""
    previous = chain.GENESIS
    for number, line in enumerate(lines, 1):
        record = json.loads(line) | {"seq": number, "prev": previous}
        if key and "public_key" in record:
            record["public_key"] = chain.public_key(key)
        line = chain.sign(encode(record), key) if key and record.pop("signature", None) else encode(record)
        previous = hashlib.sha256(line).hexdigest()
        yield line + b"\n"


def test_sealed_logs_pass():
    eventful().close()
    hostile()
    outcome = log("verify")
    assert outcome.status == 0
    assert outcome.out.endswith("2 sealed\n")


@pytest.mark.parametrize(
    ("change", "line", "cause"),
    [
        (lambda lines: [*lines[:7], lines[7].replace(b"done", b"gone"), *lines[8:]], 8, "edited"),
        (lambda lines: lines[:3] + lines[4:], 4, "removed"),
        (lambda lines: lines[1:], 1, "removed"),
        (lambda lines: [*lines[:2], lines[3], lines[2], *lines[4:]], 3, "moved"),
        (lambda lines: [*lines[:8], lines[1], *lines[8:]], 9, "inserted"),
        (lambda lines: [*list(rechained([*lines[:8], lines[1]])), *lines[8:]], 9, "inserted"),
        (lambda lines: [*lines[:4], b"\n", *lines[4:]], 5, "not a record"),
        (lambda lines: rechained(lines[:7] + lines[8:]), 7, "signature on line 11"),
        (lambda lines: rechained([*lines, lines[1]]), 13, "after the seal"),
        (lambda lines: [line.replace(b"\n", b"\r\n") for line in lines], 1, "CRLF"),
    ],
)
def test_the_first_bad_line_is_named(sealed, change, line, cause):
    verdict = verdict_on(sealed, change(sealed.read_bytes().splitlines(keepends=True)))
    assert (verdict["status"], verdict["bad_line"]) == ("tampered", line)
    assert cause in verdict["detail"]


@pytest.mark.parametrize(("kept", "signed"), [(11, 6), (6, 6), (5, 0), (0, 0)])
def test_a_cut_tail_never_passes(sealed, kept, signed):
    verdict = verdict_on(sealed, sealed.read_bytes().splitlines(keepends=True)[:kept])
    assert (verdict["status"], verdict["records"], verdict["signed"]) == ("crashed", kept, signed)


def test_a_checkpoint_cannot_be_promoted_to_a_seal(sealed):
    lines = sealed.read_bytes().replace(b'"final":false', b'"final":true').splitlines(keepends=True)
    assert verdict_on(sealed, lines[:6])["status"] == "tampered"


def test_a_log_signed_again_with_the_forgers_key_is_untrusted(sealed):
    forger = Ed25519PrivateKey.generate()
    lines = sealed.read_bytes().replace(b"three", b"other").splitlines(keepends=True)
    verdict = verdict_on(sealed, rechained(lines, forger))
    assert (verdict["status"], verdict["signed"]) == ("untrusted", 0)
    assert log("verify", "--key", chain.public_key(forger)).status == 0  # so only the key gave it away


def test_one_log_cannot_stand_in_for_another(sealed):
    other = Recorder().close()
    assert "another session" in verdict_on(sealed, [other.path.read_bytes()])["detail"]


def test_live_and_crashed_are_told_apart_and_neither_passes():
    session = eventful()
    session.log.checkpoint()
    live = log("verify", "--json")
    session.crash()
    crashed = log("verify", "--json")
    assert [(it.status, it.json[0]["status"]) for it in (live, crashed)] == [(1, "live"), (1, "crashed")]


@pytest.mark.parametrize(
    "saved",
    [
        lambda key: key.encode(),
        lambda key: codecs.BOM_UTF8 + f"# laptops\r\n\r\n  {key.strip().upper()}  # mine\r\n".encode(),
        lambda key: f"{chain.public_key(Ed25519PrivateKey.generate())}\n{key}".encode(),
    ],
)
def test_another_machine_needs_only_the_public_key(sealed, tmp_path, monkeypatch, saved):
    key = log("key").out
    (tmp_path / "keys.txt").write_bytes(saved(key))
    evidence = shutil.copy(sealed, tmp_path / "evidence.jsonl")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert log("verify", "--json", evidence).json[0]["status"] == "untrusted"
    assert log("verify", evidence, "--key", tmp_path / "keys.txt").status == 0
    assert log("verify", evidence, "--key", key.strip()).status == 0
    assert not chain.key_file().exists()


@pytest.mark.parametrize("key", ["ed25519:12", "missing.pub", "/dev/null"])
def test_a_bad_key_is_bad_usage(sealed, key):
    outcome = log("verify", "--key", key)
    assert outcome.status == 2
    assert key in outcome.err


def test_no_logs_is_no_pass():
    assert log("verify").status == 1


def test_a_flipped_bit_fails_in_every_byte():
    path = Recorder().close().path
    original = path.read_bytes()
    for index in range(len(original)):
        path.write_bytes(original[:index] + bytes([original[index] ^ 1 << index % 8]) + original[index + 1 :])
        assert status_of(path) is not Status.SEALED, index


@settings(max_examples=300)
@given(data=st.data())
def test_any_change_to_a_sealed_log_fails(sealed, tmp_path, data):
    original = sealed.read_bytes()
    lines = original.splitlines(keepends=True)
    start = data.draw(st.integers(0, len(original)))
    spliced = st.builds(
        lambda length, text: original[:start] + text + original[start + length :],
        st.integers(0, 3) | st.integers(0, len(original)),
        st.binary(max_size=4) | st.sampled_from([b"\n", b" ", b"\r", b"0", b"A", *lines]),
    )
    rearranged = st.permutations(lines) | st.lists(st.sampled_from(lines), max_size=14)
    changed = data.draw(spliced | rearranged.map(b"".join) | rearranged.map(rechained).map(b"".join))
    copy = tmp_path / data.draw(st.sampled_from([sealed.name, "renamed.jsonl"]))
    copy.write_bytes(changed)
    assert (status_of(copy) is Status.SEALED) == (changed == original)
