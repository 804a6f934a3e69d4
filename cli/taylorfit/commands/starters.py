"""The commands that help to write a config: `init` and `schema`."""

import shlex
from pathlib import Path

import click
from msgspec import json

from taylorfit.commands.streams import tell, write_bytes
from taylorfit.config.schema import json_schema, starter_text
from taylorfit.store.files import create_file


@click.command("init")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
def init_command(file: str) -> None:
    """Print a commented starter config, or write it to FILE, which must be new."""
    if file == "-":
        write_bytes([starter_text().encode()])
        return
    create_file(Path(file), starter_text().encode())
    tell(f"wrote {file}; try: taylorfit run {shlex.quote(file)}")


@click.command("schema")
def schema_command() -> None:
    """Print the JSON Schema of configs, with which an editor can complete and check keys."""
    write_bytes([json.format(json.encode(json_schema())), b"\n"])
