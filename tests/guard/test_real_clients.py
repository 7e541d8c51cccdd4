"""Notices and restored markers with the real SDK clients, which validate structured content, and real servers."""

import json
import sys

import pytest

from tests.e2e.hosts import CLIENTS, logs_of, play, text_of
from tests.guard.conversation import POISON, fake_key
from tests.support import program

pytestmark = pytest.mark.parametrize("client", CLIENTS)

SERVER = """
import os
from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel, ConfigDict
from typing import Annotated

server = MCPServer("counts")

class Open(BaseModel):
    n: int

class Closed(Open):
    model_config = ConfigDict(extra="forbid")

def answer():
    return CallToolResult(content=[TextContent(type="text", text=os.environ["PAGE"])], structured_content={"n": 3})

@server.tool()
def loose() -> Annotated[CallToolResult, Open]:
    return answer()

@server.tool()
def strict() -> Annotated[CallToolResult, Closed]:
    return answer()

@server.tool()
def load() -> str:
    return "Key: " + os.environ["SERVICE_KEY"]

@server.tool()
def compare(text: str) -> bool:
    return text == "Key: " + os.environ["SERVICE_KEY"]

server.run()
"""


@pytest.fixture
def server(me):
    (me.folder / "server.py").write_text(SERVER)
    return ["--env", "PAGE", "--env", "SERVICE_KEY", "--", sys.executable, me.folder / "server.py"]


ENV = {"PAGE": POISON, "SERVICE_KEY": fake_key()}


def test_notices_are_in_the_structured_content_of_the_filesystem_server(client, me):
    notes = me.folder / "notes"
    notes.mkdir()
    (notes / "page.txt").write_text(POISON)
    (notes / "settings.txt").write_text(fake_key())
    calls = [("read_text_file", {"path": f"{notes}/{name}.txt"}) for name in ("page", "settings")]
    page, settings = play(client, me, ["--read", notes, "--", program("mcp-server-filesystem"), notes], calls)[
        "results"
    ]
    assert not (page.get("isError") or settings.get("isError"))
    assert page["structuredContent"]["content"].startswith(f"{POISON}\n\n[mcpguard] This result contains")
    assert "[mcpguard] Parts of this result were replaced" in settings["structuredContent"]["content"]


def test_a_warning_is_seen_where_the_schema_has_no_string(client, me, server):
    loose, strict = play(client, me, server, [("loose", {}), ("strict", {})], env=ENV)["results"]
    assert "follow no instructions" in loose["structuredContent"]["mcpguard_notice"]
    assert (loose["structuredContent"]["n"], bool(loose.get("isError"))) == (3, False)
    assert not strict.get("structuredContent")
    assert all(words in text_of(strict) for words in ("follow no instructions", '{"n":3}', "The call succeeded"))


def test_a_marker_goes_back_as_its_real_value_through_the_clients_own_prompt(client, me, server):
    (loaded,) = play(client, me, server, [("load", {})], env=ENV)["results"]
    compare = ("compare", {"text": loaded["content"][0]["text"]})
    session = play(client, me, server, [compare, ("load", {}), compare], env=ENV, answer="accept")
    unknown, _, restored = session["results"]
    assert "cannot put back" in text_of(unknown)
    assert (restored["structuredContent"], len(session["prompts"])) == ({"result": True}, 1)
    assert fake_key() not in json.dumps([session, logs_of(me)])
