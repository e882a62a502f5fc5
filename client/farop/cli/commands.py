"""The commands that talk to a running server."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TimeRemainingColumn, TransferSpeedColumn
from rich.table import Table

from farop.catalogue import Catalogue
from farop.cli import arguments, files
from farop.client import Client
from farop.transport import streams
from farop.transport.settings import DEFAULT_URL

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Url = Annotated[str, typer.Option(envvar="FAROP_URL", help="The server: http://, https:// or unix:///path.")]
Token = Annotated[str | None, typer.Option(envvar="FAROP_TOKEN", help="The server's token, if it has one.")]
Json = Annotated[bool, typer.Option("--json", help="Print the server's answer as JSON.")]

_LONG_TRANSFER = 16 * 2**20


def _show_version(asked: bool) -> None:
    if asked:
        print(f"farop {version('farop')}")
        raise typer.Exit


@app.callback()
def _farop(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Tensor operators on a GPU somewhere else."""


# main() hands these two to the server before typer sees them. They are here for the help.
app.command("serve", help="Start a server. `farop serve --help` lists its flags.")(lambda: None)
app.command("cluster", help="Start several servers behind one address, on Ray Serve.")(lambda: None)


@app.command()
def info(url: Url = DEFAULT_URL, token: Token = None, as_json: Json = False) -> None:
    """Show the server's device and limits."""
    with Client(url, token=token) as gpu:
        device = gpu.device()
    if as_json:
        print(json.dumps(device, indent=2))
    else:
        _print_rows([("url", gpu.url), *_flatten(device)])


@app.command()
def ops(
    name: Annotated[str | None, typer.Argument(help="One operator, to show in full.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """List the server's operators, or describe one."""
    with Client(url, token=token) as gpu:
        entries = gpu.ops()
    entry = Catalogue.of(entries)[name].entry if name else None
    if as_json:
        print(json.dumps(entry or {"ops": entries}, indent=2))
    elif entry:
        print(f"farop run {arguments.usage(entry)}\n\n{entry['doc']}\n")
        _print_rows(arguments.describe_params(entry))
    else:
        _print_rows([(entry["name"], entry["summary"]) for entry in entries])


@app.command(context_settings={"ignore_unknown_options": True})
def run(
    op: Annotated[str, typer.Argument(help="The operator. `farop ops OP` shows its inputs and parameters.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUTS... --PARAM VALUE...",
            help="Inputs are .npy or .json files or numbers, in order or as NAME=FILE. Lists are written 2,3.",
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The .npy or .json file to write, or - for stdout.")
    ] = None,
    validate: Annotated[bool, typer.Option("--validate", help="Only check the call, and print its output.")] = False,
    timing: Annotated[bool, typer.Option("--timing", help="Print where the server's time went.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Run one operator, as in: farop run argmax x.npy --axis 1 -o y.npy"""
    if output and not output.parent.is_dir():
        raise FileNotFoundError(f"cannot write {output}: there is no folder {output.parent}")
    with _transfer_bars() as progress, Client(url, token=token, progress=progress) as gpu:
        signature = Catalogue.of(gpu.ops())[op]
        inputs, params = arguments.parse(signature, words or [])
        if validate:
            verdict = gpu.validate(op, inputs, **params)
            lines = [f"{name}: {spec.dtype} {list(spec.shape)}" for name, spec in verdict.outputs.items()]
            print("\n".join(lines + [f"{fault.path}: {fault.message}" for fault in verdict.errors]))
            raise typer.Exit(0 if verdict.valid else 1)
        result = gpu.run(op, inputs, **params)
    if timing:
        print(json.dumps(gpu.last_timing), file=sys.stderr)
    if output:
        files.write(output, result)
    else:
        print(f"{result.dtype} {list(result.shape)}\n{np.array2string(result, separator=', ')}")


@contextmanager
def _transfer_bars() -> Iterator[streams.Progress | None]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield None
        return
    columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    bars = Progress("{task.description}", *columns, console=console, redirect_stdout=False)
    tasks: dict[str, TaskID] = {}

    def show(direction: str, done: int, total: int) -> None:
        if total >= _LONG_TRANSFER:
            if direction not in tasks:
                bars.start()
                tasks[direction] = bars.add_task(direction, total=total)
            bars.update(tasks[direction], completed=done)

    try:
        yield show
    finally:
        if tasks:
            bars.stop()


def _flatten(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, ", ".join(map(str, value))
        elif type(value) is int:
            yield prefix + name, decimal(value) if prefix == "memory." else f"{value:,}"
        else:
            yield prefix + name, str(value)


def _print_rows(rows: list[tuple[str, str]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False).print(table)
