"""`farop serve` and `python -m farop_service`. The flags come from the fields of Settings."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, TypeVar, get_origin

from pydantic import ByteSize, ValidationError

from farop_service.api.v2 import BadModel
from farop_service.runtime import NoDevice
from farop_service.serve import serve
from farop_service.settings import Settings, flag

Model = TypeVar("Model", bound=Settings)

_EPILOG = "Each flag is also a variable: --max-body is FAROP_MAX_BODY. Sizes may have units, as in 512MiB or 4GB."


def settings_parser(prog: str = "farop serve", model: type[Settings] = Settings) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog, description="Serve tensor operators on an OpenCL device.", epilog=_EPILOG)
    for name, field in model.model_fields.items():
        text = (field.description or "").replace("%", "%%")
        how: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.annotation is bool:
            how = {"action": "store_true"}
        elif get_origin(field.annotation) is list:
            how["action"] = "append"
        elif isinstance(field.default, ByteSize):
            text += f" Default: {field.default.human_readable()}."
        elif field.default is not None:
            text += f" Default: {field.default}."
        parser.add_argument(flag(name), help=text, default=argparse.SUPPRESS, **how)
    return parser


def settings_from(parser: argparse.ArgumentParser, given: dict[str, Any], model: type[Model]) -> Model:
    """Ends the program if a flag or variable is wrong. The value is not shown, as it may be a token."""
    try:
        return model(**given)
    except ValidationError as error:
        parser.error("; ".join(f"{flag(str(fault['loc'][0]))}: {fault['msg']}" for fault in error.errors()))


def main(argv: Sequence[str] | None = None) -> None:
    parser = settings_parser()
    settings = settings_from(parser, vars(parser.parse_args(argv)), Settings)
    try:
        sys.exit(serve(settings))
    except (NoDevice, BadModel) as error:
        sys.exit(f"farop: {error}")
    except OSError as error:
        places = [f"{settings.host}:{settings.port}"] * settings.on_tcp + [str(settings.uds)] * bool(settings.uds)
        sys.exit(f"farop: cannot serve at {' and '.join(places)}: {error}")


if __name__ == "__main__":
    main()
