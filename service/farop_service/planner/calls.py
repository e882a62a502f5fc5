"""Checks one node's operands and parameters against its operator's definition."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from farop.protocol import dtypes, errors, json_codec
from farop.protocol.hints import suggestion
from farop_service.ops.base import Call, Invalid, Operand, Operator
from farop_service.plan import Spec, Target
from farop_service.planner.graph import Number
from farop_service.planner.order import quoted
from farop_service.planner.value import Value

Given = Mapping[str, Value | Number | None]
"""None is an operand whose own fault has been reported."""


def bind(
    op: Operator[Any], given: Given, params: Mapping[str, Any], target: Target, faults: list[Invalid]
) -> tuple[Call[Any], dict[str, Value]] | None:
    """The call and its operands, unless they are too faulty for the operator's shape rule to look at."""
    given, params = dict(given), dict(params)
    for operand in op.inputs:
        # NumPy and torch users write clip's limits and the like as parameters.
        if operand.number and operand.name in params and operand.name not in given:
            number = _as_number(params[operand.name])
            if number is not None or params[operand.name] is None:
                del params[operand.name]
                given |= {} if number is None else {operand.name: number}
    declared = _declared(op, given, faults)
    parsed = _parse_params(op, params, faults)
    complete = declared is not None and all(given[name] is not None for name in declared)
    if declared is None or not complete:
        return None

    tensors = {name: value for name in declared if isinstance(value := given[name], Value)}
    numbers = {name: value for name in declared if isinstance(value := given[name], Number)}
    dtype = _shared_dtype(op, declared, tensors, numbers, faults)
    operands = {}
    for name, operand in declared.items():
        if name in tensors:
            operands[name] = tensors[name]
        elif not operand.number:
            faults.append(Invalid(f"inputs.{name}", f"{name} must be a tensor, not a bare number", "invalid_input"))
        elif constant := _constant(name, numbers[name], "int64" if operand.dtypes else dtype, faults):
            operands[name] = constant
    if parsed is None or len(operands) < len(declared):
        return None
    return Call(parsed, {name: value.spec for name, value in operands.items()}, dtype, target, numbers), operands


def _as_number(given: Any) -> Number | None:
    """A number, also as a query string or JSON's lack of infinity spells it."""
    if isinstance(given, str):
        for kind in (int, float):
            try:
                return kind(given)
            except ValueError:
                continue
    return given if isinstance(given, Number) else None


def _declared(op: Operator[Any], given: Given, faults: list[Invalid]) -> dict[str, Operand] | None:
    """The given operands in the operator's order, or None if one is missing."""
    known: dict[str, Operand] = {}
    for operand in op.inputs:
        names = [f"{operand.name}{i}" for i in range(max(len(given), 1))] if operand.variadic else [operand.name]
        known |= dict.fromkeys(names, operand)
    takes = ", ".join(f"{i.name}0, {i.name}1, ..." if i.variadic else i.name for i in op.inputs)
    missing = [name for name, operand in known.items() if name not in given and not operand.optional]
    for name in given:
        if name not in known:
            faults.append(
                Invalid(f"inputs.{name}", f"there is no input {quoted(name)}; it takes {takes}", "unknown_input")
            )
    faults += [Invalid(f"inputs.{name}", f"the input {name} is missing", "missing_input") for name in missing]
    return None if missing else {name: operand for name, operand in known.items() if name in given}


def _parse_params(op: Operator[Any], params: dict[str, Any], faults: list[Invalid]) -> Any:
    known = [*op.params.model_fields, *(operand.name for operand in op.inputs if operand.optional and operand.number)]
    try:
        return op.params.model_validate(params)
    except ValidationError as failure:
        problems = {str(error["loc"][0]): error for error in reversed(failure.errors()) if error["loc"]}
    # A misspelled name comes first, as it is why the right one is missing.
    unknown = [name for name, error in reversed(problems.items()) if error["type"] == "extra_forbidden"]
    for name in unknown:
        hint = suggestion(name, known) or f"; it takes {', '.join(known) or 'none'}"
        faults.append(Invalid(f"params.{name}", f"there is no parameter {quoted(name)}{hint}", "unknown_param"))
        del problems[name]
    if unknown and not problems:  # The others are sound, so the shape rule can still find its faults.
        return _parse_params(op, {name: params[name] for name in params.keys() - unknown}, faults)
    for name, error in reversed(problems.items()):
        if name not in params:
            faults.append(Invalid(f"params.{name}", f"the parameter {name} is missing", "missing_param"))
        else:
            rule = "too few entries" if error["type"] == "missing" else error["msg"].removeprefix("Value error, ")
            faults.append(Invalid(f"params.{name}", f"{name} is {quoted(params[name])}: {rule[0].lower()}{rule[1:]}"))
    return None


def _shared_dtype(
    op: Operator[Any],
    declared: Mapping[str, Operand],
    tensors: Mapping[str, Value],
    numbers: Mapping[str, Number],
    faults: list[Invalid],
) -> str:
    def refuse(name: str, message: str) -> None:
        faults.append(Invalid(f"inputs.{name}", message, "invalid_dtype"))

    first = None
    for name, value in tensors.items():
        dtype, own = value.spec.dtype, declared[name].dtypes
        accepted = own or op.dtypes
        if own is None and first is not None:
            if dtype != (wanted := tensors[first].spec.dtype):
                refuse(name, f"{name} is {dtype} but {first} is {wanted}; nothing is promoted, so cast one of them")
        elif dtype not in accepted:
            refuse(name, f"{name} must be {_kind(accepted)}, but is {dtype}; cast it first")
        first = first or (name if own is None else None)
    if first is not None:
        return tensors[first].spec.dtype
    kinds = {type(number) for name, number in numbers.items() if declared[name].dtypes is None}
    natural = "float32" if float in kinds else "int64" if int in kinds else "bool"
    return natural if natural in op.dtypes else "float32"


def _kind(accepted: Iterable[str]) -> str:
    names = {dtypes.FLOATS: "of a float type", dtypes.INTEGERS: "of an integer type", dtypes.NUMBERS: "numeric"}
    return names.get(tuple(accepted)) or f"one of {', '.join(accepted)}"


def _constant(name: str, number: Number, dtype: str, faults: list[Invalid]) -> Value | None:
    try:
        return Value(name, Spec(dtype, ()), json_codec.decode_tensor(name, dtype, (), number).tobytes())
    except errors.Error:
        message = f"{name} is {quoted(number)}, which {dtype} cannot hold; a bare number takes the dtype of the tensor"
        faults.append(Invalid(f"inputs.{name}", f"{message}, so cast that first", "invalid_dtype"))
        return None
