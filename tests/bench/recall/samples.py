"""Reads the files in sets/ into tool results and tool definitions.

In a file, a line `== name` begins a category, and a line `%` separates two samples. fakes.py explains the blanks.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tests.bench.recall.fakes import fill


@dataclass
class Sample:
    category: str
    body: dict
    secrets: list


def results(name):
    return [
        Sample(category, _result(text, number), secrets) for number, (category, text, secrets) in enumerate(_read(name))
    ]


def definitions(name):
    return [Sample(category, _definition(text), secrets) for category, text, secrets in _read(name)]


def _read(name):
    source = (Path(__file__).parent / "sets" / f"{name}.txt").read_text(encoding="utf-8")
    for section in re.split(r"^== ", source, flags=re.MULTILINE)[1:]:
        category, _, templates = section.partition("\n")
        for template in templates.strip().split("\n%\n"):
            yield category, *fill(template, Random(template))


def _result(text, number):
    """Samples take turns at the ways in which servers return data and text."""
    if text.startswith('{"'):
        data = json.loads(text)
        indented = json.dumps(data, indent=2, ensure_ascii=False)
        forms = [(indented, None), (json.dumps(data, separators=(",", ":")), None), (indented, data)]
    else:
        output = json.dumps({"exit_code": 0, "output": text}, ensure_ascii=False)
        forms = [(text, None), (text, {"content": text}), (text, None), (output, None)]
    shown, structured = forms[number % len(forms)]
    return {"content": [{"type": "text", "text": shown}]} | ({"structuredContent": structured} if structured else {})


def _definition(text):
    """Reads `name description`, then any lines `@place text`.

    A place is a parameter (`@path`, for its description), one of its keywords (`@path/default`), or a path from the
    definition's root (`@/annotations/title`). Text that starts with `["` is a JSON array.
    """
    head, *fields = text.split("\n@")
    name, description = head.split(" ", 1)
    tool = {"name": name, "description": description, "inputSchema": {"type": "object", "properties": {}}}
    for field in fields:
        place, value = field.split(" ", 1)
        parameter, *path = place.split("/")
        node = tool["inputSchema"]["properties"].setdefault(parameter, {"type": "string"}) if parameter else tool
        *parents, key = path or ["description"]
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = json.loads(value) if value.startswith('["') else value
    if "outputSchema" in tool:
        tool["outputSchema"]["type"] = "object"
    return tool
