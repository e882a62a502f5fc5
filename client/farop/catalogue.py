"""The server's operators as Python signatures: which argument is an input, and which a parameter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from farop.arrays import as_array, dtype_spelling
from farop.errors import UnknownOperator
from farop.protocol import dtypes, json_codec
from farop.protocol.hints import suggestion


class Signature:
    """One entry of /v1/ops. What is missing or unknown in a call is the server's to say."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.entry = entry
        self.name: str = entry["name"]
        self.inputs = [operand["name"] for operand in entry["inputs"]]
        self.positional = _positional_order(entry)
        self._variadic = {operand["name"] for operand in entry["inputs"] if operand["variadic"]}
        self._numbers = {operand["name"] for operand in entry["inputs"] if operand["number"]}
        self._optional = {operand["name"] for operand in entry["inputs"] if operand["optional"]}
        self._own_dtype = {operand["name"] for operand in entry["inputs"] if "dtypes" in operand}

    def bind(self, args: Sequence[Any], params: dict[str, Any]) -> dict[str, Any]:
        """The inputs of a call. `params` starts as its keyword arguments, and is left holding its parameters."""
        if len(args) > len(self.positional):
            raise TypeError(f"{self.name}({', '.join(self.positional)}) was given {len(args)} arguments")
        for name, value in zip(self.positional, args, strict=False):
            if name in params:
                raise TypeError(f"{self.name}() was given {name} twice")
            params[name] = value
        return {name: params.pop(name) for name in self.inputs if name in params}

    def spread(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs under their names on the wire, with bare numbers where the operator takes them.

        Anything else that is a number becomes a NumPy scalar, which is sent as a tensor of rank 0.
        """
        if not isinstance(inputs, Mapping):
            raise TypeError(f"{self.name} takes its inputs as a dict, such as {{{self.inputs[0]!r}: array}}")
        spread: dict[str, Any] = {}
        for name, value in inputs.items():
            if value is None:
                continue
            if name in self._variadic:
                spread.update((f"{name}{index}", _as_tensor(item)) for index, item in enumerate(value))
            elif name not in self._numbers:
                spread[name] = _as_tensor(value)
            elif type(value) in (np.float64, np.int64) and self._has_array(inputs):
                spread[name] = value.item()  # These are what np.sqrt(2) and np.prod(shape) give, not a chosen dtype.
            else:
                spread[name] = value
        lists = [name for name, value in spread.items() if type(value) in (list, tuple) and _holds_bare_numbers(value)]
        return spread | {name: self._typed(name, spread[name], spread) for name in lists} if lists else spread

    def _typed(self, name: str, numbers: Sequence[Any], inputs: Mapping[str, Any]) -> Any:
        """A list has no dtype of its own, so like a bare number it takes that of the tensors beside it."""
        array = as_array(numbers, name)
        if name in self._own_dtype:
            return array if array.size else array.astype(np.int64)
        if name in self._optional:  # torch's `layer_norm(x, [64])` must not pass for a scale of 64.
            return array
        for other, value in inputs.items():
            if other not in self._own_dtype and type(value) not in (np.float64, np.int64) and hasattr(value, "dtype"):
                dtype = dtype_spelling(value.dtype)
                if dtype in dtypes.NUMBERS:
                    return json_codec.decode_tensor(name, dtype, array.shape, np.array(numbers, object).tolist())
        return array

    def _has_array(self, inputs: Mapping[str, Any]) -> bool:
        return any(
            value is not None and not np.isscalar(value) for name, value in inputs.items() if name != "condition"
        )


def _positional_order(entry: Mapping[str, Any]) -> list[str]:
    """Inputs and then parameters, but optional inputs yield to a required parameter: `pad(x, pad_width, mode)`."""
    last = [operand["name"] for operand in entry["inputs"] if operand["optional"] and entry["required"]]
    return [*(operand["name"] for operand in entry["inputs"] if operand["name"] not in last), *entry["params"], *last]


def is_bare(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def _holds_bare_numbers(value: Any) -> bool:
    while type(value) in (list, tuple):
        value = value[0] if value else 0
    return is_bare(value)


def _as_tensor(value: Any) -> Any:
    return np.asarray(value) if is_bare(value) else value


class Catalogue(dict[str, Signature]):
    @classmethod
    def of(cls, entries: Sequence[Mapping[str, Any]]) -> "Catalogue":
        return cls((entry["name"], Signature(entry)) for entry in entries)

    def __missing__(self, name: str) -> Signature:
        hint = suggestion(name, self) or "; the catalogue (ops) lists them"
        raise UnknownOperator(f"the server has no operator {name!r}{hint}")
