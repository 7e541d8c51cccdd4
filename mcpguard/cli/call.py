"""`mcpguard call`."""

import sys

import click

from mcpguard.app.client import converse
from mcpguard.app.invocation import Invocation
from mcpguard.app.startup import prepare
from mcpguard.cli.options import guard_options, json_option, remote_options
from mcpguard.cli.output import print_json
from mcpguard.errors import GuardError, UsageError
from mcpguard.protocol.messages import member
from mcpguard.protocol.wire import Malformed, Object, parse
from mcpguard.terminal import printable
from mcpguard.transport.client import Client


class _CallCommand(click.Command):
    """Click drops the `--`, which is all that tells optional JSON from the server's command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command_length"] = len(args) - args.index("--") - 1 if "--" in args else 0
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["TOOL [JSON] [OPTIONS] -- COMMAND..."]


@click.command(cls=_CallCommand)
@guard_options
@remote_options
@json_option
@click.pass_context
def call(ctx: click.Context, /, invocation: Invocation, as_json: bool) -> None:
    """Call one tool through the guard. JSON holds its arguments; `-` reads them from stdin."""
    split = len(invocation.command) - ctx.meta["command_length"]
    words, command = invocation.command[:split], invocation.command[split:]
    if not (command or invocation.url) or len(words) not in (1, 2):
        raise UsageError("Write: mcpguard call TOOL [JSON] [OPTIONS] -- COMMAND...")
    params = {"name": words[0], "arguments": _arguments(words[1]) if len(words) == 2 else {}}

    async def script(client: Client) -> Object:
        await client.list_all("tools/list")  # as a host would, so that pins and schemas apply
        return await client.request("tools/call", params)

    result = converse(prepare(invocation._replace(command=command)), script)
    if result.get("resultType", "complete") != "complete":
        raise GuardError("The tool wants more input or runs as a task, which only a full host can handle.")
    if as_json:
        print_json(result)
    else:
        _print_content(result)
    if result.get("isError"):
        raise SystemExit(1)


def _arguments(text: str) -> Object:
    try:
        arguments, _ = parse(sys.stdin.buffer.read() if text == "-" else text.encode(errors="surrogateescape"))
    except Malformed as fault:
        raise UsageError(f"The tool's arguments cannot be used: {fault}.") from None
    if not isinstance(arguments, dict):
        raise UsageError('The tool\'s arguments must be a JSON object, such as {"path": "notes.txt"}.')
    return arguments


def _print_content(result: Object) -> None:
    content = result.get("content")
    for block in map(member, content if isinstance(content, list) else []):
        text = block.get("text", member(block, "resource").get("text"))
        shown = f"[{block.get('type')}: use --json to get it]" if text is None else str(text)
        click.echo(printable(shown.replace("\r\n", "\n"), keep="\n\t"))
    if not content and "structuredContent" in result:
        print_json(result["structuredContent"])
