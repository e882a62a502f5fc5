"""The `farop` command."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence

from farop.local_server import NEEDS_SERVER, server_is_installed
from farop.protocol.errors import Error

_HANDED_OVER = {"serve": "farop_service.__main__", "cluster": "farop_service.cluster"}


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments and arguments[0] in _HANDED_OVER:
        sys.exit(_hand_over(arguments[0], arguments[1:]))
    from farop.cli.commands import app

    try:
        app(arguments, prog_name="farop")
    except (Error, OSError, ValueError) as error:
        further = [detail["message"] for detail in getattr(error, "details", ()) if "message" in detail]
        sys.exit("\n".join([f"farop: {error}", *(f"farop: {line}" for line in further if line not in str(error))]))


def _hand_over(command: str, arguments: list[str]) -> int | str | None:
    """These commands belong to the server, which a client-only install lacks."""
    if not server_is_installed():
        return f"farop: {NEEDS_SERVER}"
    if command == "cluster" and not importlib.util.find_spec("ray"):
        return "farop: a cluster needs Ray; run: pip install 'farop[server,cluster]'"
    status: int | None = importlib.import_module(_HANDED_OVER[command]).main(arguments)
    return status
