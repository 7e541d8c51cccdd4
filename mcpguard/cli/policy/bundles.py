"""`mcpguard policy sign` and `pull`."""

import time
from pathlib import Path

import click

from mcpguard import folders
from mcpguard.cli.options import json_option
from mcpguard.cli.policy.options import report, writing
from mcpguard.errors import UsageError
from mcpguard.policy.organisation.folder import BUNDLE, Bundle

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("sign")
@click.argument("file")
@click.option("--key", required=True, type=_FILE, help="The Ed25519 private key, in PEM form.")
@click.option("--new-key", is_flag=True, help="Create that key first, and its public half as KEY.pub.")
@click.option("-o", "--output", type=_FILE, default=BUNDLE, show_default=True, help="Where to write the bundle.")
@click.option("--serial", type=click.IntRange(min=1), help="Must rise with each release. The default is the time.")
@json_option
def sign_command(file: str, key: Path, new_key: bool, output: Path, serial: int | None, as_json: bool) -> None:
    """Sign FILE, with the files that it extends, into one bundle."""
    from mcpguard.policy.organisation import signing

    bundle = signing.pack(file, serial or time.time_ns() // 1_000_000)
    if output.resolve() == key.resolve() or (output.exists() and not Bundle.at(output)):
        raise UsageError(f"{output} is not a bundle, and would be lost.\nChoose another --output.")
    with writing():
        public = signing.create_key(key) if new_key else None
        folders.write_atomically(output, signing.sign(bundle, key).encode(), mode=0o644)
    lines = [f"Signed {', '.join(bundle.files)} into {output}, serial {bundle.serial}."]
    if public:
        lines.append(f"Keep {key} secret. Copy {public} into {folders.ORGANISATION / signing.KEYS}/ on each machine.")
    facts = {"bundle": str(output), "serial": bundle.serial, "files": list(bundle.files)}
    report(as_json, facts | {"public_key": public and str(public)}, lines, quotes_input=False)


@click.command("pull")
@click.argument("url")
@click.option("--key", "keys", multiple=True, type=_FILE, help="Trust this public key instead of those in keys/.")
@click.option(
    "--to",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=folders.ORGANISATION,
    show_default=True,
    help="Install here, as when building a machine image.",
)
@json_option
def pull_command(url: str, keys: tuple[Path, ...], folder: Path, as_json: bool) -> None:
    """Verify and install the bundle at URL or a path. If anything is wrong, the installed one stays."""
    from mcpguard.policy.organisation import signing

    with writing():
        bundle, is_new = signing.pull(url, folder.absolute(), keys)
    line = (
        f"Installed serial {bundle.serial} in {folder}." if is_new else f"Serial {bundle.serial} is installed already."
    )
    report(
        as_json,
        {"serial": bundle.serial, "changed": is_new, "bundle": str(folder / BUNDLE)},
        [line],
        quotes_input=False,
    )
