"""Every key of the policy language. This one table validates files and yields the JSON Schema for editors."""

import shlex
from typing import Any

from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from mcpguard.policy import scalars
from mcpguard.policy.document import Document, fault
from mcpguard.policy.model import KINDS, Action, Effect
from mcpguard.policy.rules import HINT_DEFAULTS
from mcpguard.policy.scalars import Fault
from mcpguard.policy.shapes import Section, choice, listing, needs, scalar, section, several, shown_as, table

_JSON_SCALARS = ("string", "number", "boolean", "null")

TEXT = scalar(scalars.text)
SWITCH = scalar(scalars.switch, "boolean")
COUNT = scalar(scalars.count, "integer")
NUMBER = scalar(scalars.number, "number")
SIZE = scalar(scalars.size, "string", "integer")
PATH = scalar(scalars.path, "string", "null")  # to an editor, a bare ~ is null
NAME_GLOB = scalar(scalars.name_glob)
EXPRESSION = scalar(scalars.expression)
LITERAL = scalar(scalars.literal, *_JSON_SCALARS)
HOST_GRANT = scalar(scalars.host_grant)
HOST_PATTERN = scalar(scalars.host_pattern)
_word = scalars.shaped(r"\w[\w.-]{0,63}", "one word of letters, digits, - and _")
WORD = scalar(_word)
FOLDED_WORD = scalar(lambda value: _word(value).lower())
ACCOUNT = scalar(scalars.shaped(r"[^,*]+", "a name or a number, or a list of them"), "string", "integer")
EFFECT = choice(*Effect)
ACTION = choice(*Action)

_TESTS = {
    "equals": (LITERAL, "The value is this one."),
    "one_of": (several(LITERAL), "The value is one of these."),
    "glob": (several(scalar(scalars.value_glob)), "The text matches a glob."),
    "matches": (several(EXPRESSION), "An RE2 expression is found in the text."),
    "full_match": (several(EXPRESSION), "An RE2 expression matches the whole text."),
    "under": (several(PATH), "The path leads into a folder."),
    "host": (several(HOST_PATTERN), "The URL is on a host or in an address range."),
    "min": (NUMBER, "The number is at least this."),
    "max": (NUMBER, "The number is at most this."),
    "max_length": (scalar(scalars.length, "integer"), "The text has at most this many characters."),
    "not": (core.definition_reference_schema("matcher"), "The opposite. Unknown stays unknown."),
}
_BASE = {"base": (PATH, "The folder from which the server resolves relative paths.")}


def _matcher(fields: dict[str, tuple[CoreSchema, str]], ref: str) -> CoreSchema:
    def spelt_out(value: Any) -> Any:
        return value if isinstance(value, dict) else {"one_of" if isinstance(value, list) else "equals": value}

    tests = section(fields, needs(*_TESTS))
    shown = core.union_schema([tests, shown_as(type=[*_JSON_SCALARS, "array"])])
    return core.no_info_before_validator_function(spelt_out, tests, json_schema_input_schema=shown, ref=ref)


_CONDITION = _matcher(_TESTS | _BASE | {"optional": (SWITCH, "The key may be absent.")}, "condition")
_ANNOTATIONS = section(dict.fromkeys(HINT_DEFAULTS, (SWITCH, "As the tool's pinned definition states it.")))


def _is_coherent(rule: Section) -> None:
    if "resource" in rule and rule.keys() & {"arguments", "except"}:
        raise Fault("`arguments` and `except` are for tools and prompts", "Use URI globs, or a rule of its own.")
    if "annotations" in rule and ("resource" in rule or "prompt" in rule or not rule["annotations"]):
        raise Fault("`annotations` needs a hint to test, and only tools have them", "Write {readOnlyHint: false}.")


_RULE = section(
    {
        "id": (WORD, "Names the rule in refusals and logs."),
        "tool": (several(NAME_GLOB), "Globs of tool names."),
        "resource": (several(NAME_GLOB), "Globs of resource URIs."),
        "prompt": (several(NAME_GLOB), "Globs of prompt names."),
        "except": (several(NAME_GLOB), "Globs of names that the rule leaves out."),
        "arguments": (
            table(scalar(scalars.selector), core.definition_reference_schema("condition")),
            "Keys such as path, edits.*.path or **, each with its matchers. All must match.",
        ),
        **_BASE,
        "after": (several(FOLDED_WORD), "Applies once results with all of these labels have reached the host."),
        "annotations": (_ANNOTATIONS, "Applies to tools with these annotations."),
        "rate": (scalar(scalars.rate), "Matching calls past this rate, such as 10/min, are refused."),
        "max_calls": (COUNT, "Matching calls past this number in a session are refused."),
        "reason": (TEXT, "Told to the model and the user."),
    },
    needs(*KINDS),
    _is_coherent,
    ref="rule",
)
_RULES = listing(core.definition_reference_schema("rule"))

_PATTERN = section(
    {
        "id": (scalar(scalars.shaped(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", "ASCII letters, digits, - and _")), "A name."),
        "matches": (scalar(scalars.content_expression), "An RE2 expression."),
        "action": (ACTION, "What happens to a match. The default is redact."),
        "reason": (TEXT, "Told to the model and the user."),
    },
    needs("matches"),
)
_CONTENT = section(
    {
        "secrets": (ACTION, "Keys, tokens and passwords."),
        "hidden_text": (ACTION, "Text that a person cannot see."),
        "injection": (ACTION, "Instructions aimed at the model."),
        "pii": (ACTION, "Card numbers, IBANs, e-mail addresses and phone numbers."),
        "patterns": (listing(_PATTERN), "Your own expressions."),
    }
)

_RESOURCES = section(
    {
        "memory": (SIZE, "For example 2GiB."),
        "processes": (COUNT, "Processes and threads."),
        "disk": (SIZE, "What its private folders may hold."),
    }
)
_VARIABLE = scalars.shaped(r"[A-Za-z_]\w*(=.*)?", "a variable's NAME, or NAME=VALUE for a setting that is no secret")
_SANDBOX = section(
    {
        "profile": (FOLDED_WORD, "System paths, syscalls and limits for a kind of server."),
        "read": (listing(PATH), "Paths that the server may read."),
        "write": (listing(PATH), "Paths that the server may read and write."),
        "network": (listing(HOST_GRANT), "Hosts that it may reach. No port means 443 and 80."),
        "env": (listing(scalar(_VARIABLE)), "Variables to pass on, or NAME=VALUE to set."),
        "limits": (_RESOURCES, "What the server may use up."),
        "protect": (SWITCH, "Hide credentials and freeze start-up files inside granted folders."),
        "install_scripts": (SWITCH, "Run a package's install scripts when it is fetched."),
        "required": (SWITCH, "Forbid --no-sandbox. A ceiling implies this."),
    }
)
_CEILING = section(
    {
        "read": (listing(PATH), "Read grants must lie in these or in `write`."),
        "write": (listing(PATH), "Write grants must lie in these."),
        "network": (listing(HOST_GRANT), "Network grants must fall under these."),
        "env": (listing(NAME_GLOB), "Globs of the variables that may be passed on or set."),
        "profiles": (listing(FOLDED_WORD), "The profiles that may be used."),
        "limits": (_RESOURCES, "The most that a server may be given."),
        "protect": (SWITCH, "If true, protection cannot be lifted."),
        "install_scripts": (SWITCH, "If false, install scripts cannot be turned on."),
    }
)


def _command(value: Any) -> list[str]:
    try:
        words = list(map(scalars.glob, value)) if isinstance(value, list) else shlex.split(scalars.glob(value))
    except Fault:
        raise
    except ValueError as error:
        raise Fault(f"cannot be split into words: {error}", "Write the command as a list.") from None
    if not words or not words[0].startswith(("/", "**/")):
        raise Fault("the program needs its absolute path", "Users choose their own PATH. Write /usr/bin/NAME.")
    return words


def _has_package(server: Section) -> None:
    if "version" in server and not server.keys() & {"npm", "pypi"}:
        raise Fault("only a package has a version", "Remove `version`.")


_PACKAGE = scalar(scalars.shaped(r"@?[\w.*/-]+", "the package's name or a glob, without a version"))
_SERVER = {
    "npm": (several(_PACKAGE), "npm packages, as npx starts them."),
    "pypi": (several(_PACKAGE), "PyPI packages, as uvx starts them."),
    "command": (scalar(_command, "string", "array"), "How the command line starts, with an absolute program."),
    "url": (several(scalar(scalars.web_address)), "Globs of remote servers' URLs."),
}
_ONE_SERVER = needs(*_SERVER, only_one=True)
_VERSIONS = several(scalar(scalars.shaped(r"[\w.*+!-]+", "versions or globs, such as [1.4.2, '2.*']")))
_AUDIENCE = {
    "server": (several(section(_SERVER, _ONE_SERVER)), "Servers, by package, command or URL."),
    "user": (several(ACCOUNT), "User names or ids."),
    "group": (several(ACCOUNT), "Group names or ids."),
}
_WHO = section(_AUDIENCE, needs(*_AUDIENCE))
_METHOD_LIST = listing(NAME_GLOB)

_LAYER = {
    "extends": (listing(TEXT), "Files or shipped names to merge into this layer."),
    "mode": (choice("enforce", "observe"), "With observe, the layer only logs what it would have done."),
    "sandbox": (_SANDBOX, "What the server is given."),
    "ceiling": (_CEILING, "The most that all layers and flags together may grant."),
    "servers": (
        listing(section(_SERVER | {"version": (_VERSIONS, "Versions or globs.")}, _ONE_SERVER, _has_package)),
        "The only servers that may run.",
    ),
    "methods": (
        section({effect.value: (_METHOD_LIST, f"Globs of the methods to {effect}.") for effect in Effect}),
        "Which protocol methods pass.",
    ),
    "default": (EFFECT, "For calls that no rule matches. Left out, it is deny for the kinds that have allow rules."),
    "allow": (_RULES, "Calls that pass."),
    "ask": (_RULES, "Calls that need the user's consent."),
    "deny": (_RULES, "Calls that are refused."),
    "labels": (
        table(FOLDED_WORD, several(NAME_GLOB), may_be_empty=True),
        "Labels for `after`, each with the tools whose results carry it.",
    ),
    "input": (_CONTENT, "What happens to findings on the way to the server."),
    "output": (_CONTENT, "What happens to findings on the way to the host."),
    "sampling": (section({"max_tokens": (COUNT, "The most that one request may ask for.")}), "Server-led completions."),
    "elicitation": (section({"urls": (listing(HOST_PATTERN), "The hosts allowed.")}), "Links shown to the user."),
    "pins": (SWITCH, "Withhold definitions that changed since their first use."),
    "limits": (
        section(
            {
                "message_size": (SIZE, "The largest message, such as 64MiB."),
                "call_timeout": (scalar(scalars.duration, "string", "number"), "The longest call, such as 10m."),
            }
        ),
        "Bounds on traffic.",
    ),
    "audit": (
        section(
            {
                "content": (choice("redacted", "metadata"), "With metadata: sizes and digests, no bodies."),
                "max_size": (SIZE, "Past this, a session's log is sealed and its server stopped."),
                "directory": (PATH, "Where logs must go."),
                "otlp": (scalar(scalars.web_address), "An OpenTelemetry collector that also gets every record."),
            }
        ),
        "The session log.",
    ),
}
_SCOPED = section(
    {"when": (_WHO, "Whom the section is for."), "unless": (_WHO, "Who is exempt."), **_LAYER}, needs("when", "unless")
)
_TEST = section(
    {
        "name": (TEXT, "Shown in reports."),
        **{kind: (TEXT, f"The {kind} to try.") for kind in (*KINDS, "method")},
        "arguments": (
            table(TEXT, scalar(scalars.json_value, *_JSON_SCALARS, "array", "object"), may_be_empty=True),
            "Its arguments.",
        ),
        "after": (listing(FOLDED_WORD), "The labels that have been set."),
        "annotations": (_ANNOTATIONS, "The tool's annotations."),
        "server": (TEXT, "The server's command line or URL, for scoped sections."),
        "user": (ACCOUNT, "The user, for scoped sections."),
        "group": (listing(ACCOUNT), "The user's groups, for scoped sections."),
        "expect": (EFFECT, "The verdict."),
        "observed": (EFFECT, "The strictest verdict of the layers that only observe."),
        "rule": (TEXT, "The id of a rule that must be among those that decide."),
    },
    needs(*KINDS, "method", only_one=True),
    needs("expect"),
)
POLICY = core.definitions_schema(
    section(
        {
            "version": (scalar(scalars.version, "integer"), "The version of the language: 1."),
            **_LAYER,
            "scoped": (listing(_SCOPED), "Further layers, each for some servers, users or groups."),
            "tests": (listing(_TEST), "Calls and their expected verdicts, for `mcpguard policy test`."),
        }
    ),
    [_matcher(_TESTS, "matcher"), _CONDITION, _RULE],
)
_VALIDATOR = SchemaValidator(POLICY)


def validate(document: Document) -> Section:
    """The document's keys, in lower case, with typed values. Raises UsageError for the first fault."""
    try:
        policy: Section = _VALIDATOR.validate_python(document.value)
    except ValidationError as faults:
        error = faults.errors(include_url=False, include_input=False)[0]
        cause = error.get("ctx", {}).get("error")
        cause = cause if isinstance(cause, Fault) else Fault(error["msg"], "See `mcpguard policy schema`.")
        place = ".".join(step for step in error["loc"] if isinstance(step, str) and step != "[key]")
        line = cause.line or document.line(*error["loc"])
        raise fault(document.file, line, f"{place}: {cause}" if place else str(cause), cause.hint) from None
    return policy


def json_schema() -> dict[str, Any]:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    return {"$schema": Generator.schema_dialect, "title": "mcpguard policy", **Generator().generate(POLICY)}
