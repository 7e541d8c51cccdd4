"""The building blocks of the schema, on pydantic's core, which loads in a fifth of the time that its models take."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic_core import CoreSchema
from pydantic_core import core_schema as core

from mcpguard.policy import scalars
from mcpguard.policy.scalars import Fault

Section = dict[str, Any]
Check = Callable[[Section], None]


def shown_as(**json_schema: Any) -> CoreSchema:
    """What editors are told that a value looks like."""
    return core.any_schema(metadata={"pydantic_js_updates": json_schema})


def scalar(parse: Callable[[Any], Any], *types: str) -> CoreSchema:
    shown = shown_as(type=list(types) if len(types) > 1 else (*types, "string")[0])
    return core.no_info_plain_validator_function(parse, json_schema_input_schema=shown)


def choice(*choices: str) -> CoreSchema:
    parse = scalars.keyword(*choices)
    return core.no_info_plain_validator_function(parse, json_schema_input_schema=shown_as(enum=list(choices)))


def several(item: CoreSchema, *, may_be_empty: bool = False) -> CoreSchema:
    """A list, or its one item."""

    def as_list(value: Any) -> list[Any]:
        scalars.refuse_empty(value)
        if value == [] and not may_be_empty:
            raise Fault("is an empty list, which nothing matches", "List at least one, or remove it.")
        return value if isinstance(value, list) else [value]

    listed = core.list_schema(item)
    either = core.union_schema([listed, item])
    return core.no_info_before_validator_function(as_list, listed, json_schema_input_schema=either)


def listing(item: CoreSchema) -> CoreSchema:
    return several(item, may_be_empty=True)


def _mapping(value: Any) -> dict[Any, Any]:
    scalars.refuse_empty(value)
    if not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else repr(value[:80])
        raise Fault(f"expected keys with values, not {found}", "Write `key: value`, with a space after the colon.")
    return value


def table(keys: CoreSchema, values: CoreSchema, *, may_be_empty: bool = False) -> CoreSchema:
    """A mapping whose keys the author chooses."""

    def filled(value: Any) -> dict[Any, Any]:
        if not (mapping := _mapping(value)) and not may_be_empty:
            raise Fault("is empty, and so tests nothing", "Fill it in, or remove it.")
        return mapping

    return core.no_info_before_validator_function(filled, core.dict_schema(keys, values))


def section(fields: Mapping[str, tuple[CoreSchema, str]], *checks: Check, ref: str | None = None) -> CoreSchema:
    """A mapping of keywords, each with its description. Their letter case does not matter."""
    keywords = {name.lower(): name for name in fields}

    def spelt_right(value: Any) -> Section:
        known: Section = {}
        for key, item in _mapping(value).items():
            name = keywords.get(key.lower())
            if name is None:
                raise Fault(f"unknown key {str(key[:80])!r}", nearest(key, fields, "key"), key.line)
            if name in known:
                raise Fault(f"duplicate key {str(key)!r}", "Keep one: letter case makes no difference.", key.line)
            known[name] = item
        return known

    def checked(value: Section) -> Section:
        for check in checks:
            check(value)
        return value

    typed = core.typed_dict_schema(
        {
            name: core.typed_dict_field(schema, required=False, metadata={"pydantic_js_updates": {"description": text}})
            for name, (schema, text) in fields.items()
        },
        extra_behavior="forbid",
    )
    whole = core.no_info_after_validator_function(checked, typed)
    return core.no_info_before_validator_function(spelt_right, whole, ref=ref)


def nearest(word: str, choices: Iterable[str], what: str) -> str:
    import difflib

    choices = list(choices)
    if close := difflib.get_close_matches(word[:80].lower(), choices, 1):
        return f"Did you mean {close[0]!r}?"
    return f"The {what}s here are: {', '.join(choices) or 'none'}."


def needs(*keys: str, only_one: bool = False) -> Check:
    """At least one of these keys."""

    def check(value: Section) -> None:
        given = [key for key in keys if key in value]
        if not given:
            raise Fault(f"needs {' or '.join(f'`{key}`' for key in keys)}", "Add it, and check the indentation.")
        if only_one and len(given) > 1:
            raise Fault(f"has both `{given[0]}` and `{given[1]}`", "Write a separate entry for each.")

    return check
