"""A graph after inference: values that point at their operands."""

from dataclasses import dataclass, field
from typing import Any

from farop_service.ops.base import Call, Operator
from farop_service.plan import Spec


@dataclass(eq=False)
class Value:
    """An input of the request, a bare number, or (as a Computed) the output of a node."""

    name: str
    spec: Spec
    number: bytes | None = None


@dataclass(eq=False, kw_only=True)
class Computed(Value):
    op: Operator[Any]
    call: Call[Any]
    operands: dict[str, Value] = field(default_factory=dict)
    path: str = ""
    """What paths in its faults start with."""
    label: str = ""
    """What messages call it."""
