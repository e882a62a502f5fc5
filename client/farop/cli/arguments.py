"""An operator's inputs and parameters, as words on a command line."""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from farop.catalogue import Signature
from farop.cli import files
from farop.protocol import json_codec

_WORDS = {"true": True, "false": False, "null": None}


def parse(signature: Signature, words: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and the parameters."""
    schemas = signature.entry["params"]
    positional: list[Any] = []
    inputs: dict[str, Any] = {}
    params: dict[str, Any] = {}
    left = deque(words)
    while left:
        word = left.popleft()
        name, equals, text = word.removeprefix("--").partition("=")
        name = name.replace("-", "_")
        if not word.startswith("--") and not (equals and (name in signature.inputs or name in schemas)):
            positional.append(_input(word))
            continue
        if name not in signature.inputs and name not in schemas:
            raise ValueError(f"{signature.name} has no --{name}; use: farop run {usage(signature.entry)}")
        if not equals:
            if schemas.get(name, {}).get("type") == "boolean" and not (left and left[0].lower() in _WORDS):
                text = "true"
            elif left:
                text = left.popleft()
            else:
                raise ValueError(f"{word} needs a value")
        if name in schemas:
            params[name] = _param(text, schemas[name])
        else:
            inputs[name] = _input(text)
    return inputs | _name_inputs(signature, positional, inputs), params


def _name_inputs(signature: Signature, positional: list[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    free = [operand for operand in signature.entry["inputs"] if operand["name"] not in named]
    if free and free[0]["variadic"]:
        return {free[0]["name"]: positional}
    if len(positional) > len(free):
        raise ValueError(f"{signature.name} was given too many inputs; use: farop run {usage(signature.entry)}")
    if len(positional) == sum(not operand["optional"] for operand in free):
        free = [operand for operand in free if not operand["optional"]]
    return {operand["name"]: value for operand, value in zip(free, positional, strict=False)}


def _input(text: str) -> Any:
    if not Path(text).exists() and isinstance(value := json_codec.loads_as_typed(text), int | float | list):
        return value
    return files.read(Path(text))


def _param(text: str, schema: Mapping[str, Any]) -> Any:
    value = json_codec.loads_as_typed(text)
    kinds = {member.get("type") for member in schema.get("anyOf", [schema])} - {"null"}
    return [value] if kinds == {"array"} and isinstance(value, int | float) else value


def usage(entry: Mapping[str, Any]) -> str:
    words = [entry["name"]]
    for operand in entry["inputs"]:
        word = operand["name"].upper() + ("..." if operand["variadic"] else "")
        words.append(f"[{word}]" if operand["optional"] else word)
    for name, schema in entry["params"].items():
        word = _flag(name) + ("" if schema.get("type") == "boolean" else " VALUE")
        words.append(word if name in entry["required"] else f"[{word}]")
    return " ".join(words)


def describe_params(entry: Mapping[str, Any]) -> list[tuple[str, str]]:
    rows = []
    for name, schema in entry["params"].items():
        notes = schema.get("description", "").split()
        if "enum" in schema:
            notes.append(f"One of {', '.join(map(str, schema['enum']))}.")
        if schema.get("default") is not None:
            notes.append(f"Default: {json.dumps(schema['default'])}.")
        rows.append((_flag(name), " ".join(notes)))
    return rows


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
