"""What the planner is asked, and what it answers. Nothing in a Graph has been checked beyond its JSON types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from farop_service.plan import Plan, Shape

Number = bool | int | float


class Input(NamedTuple):
    dtype: str
    """As the caller spelled it."""
    shape: Shape
    resident: bool = False
    values: tuple[int, ...] | None = None
    """The elements, for the few small inputs that `value_inputs` names."""


class Node(NamedTuple):
    name: str
    op: str
    inputs: Mapping[str, str | Number]
    params: Mapping[str, Any]


class Expectation(NamedTuple):
    dtype: str | None = None
    shape: Sequence[int | None] | None = None


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, Input]
    nodes: Sequence[Node]
    outputs: Sequence[str]
    expect: Mapping[str, Expectation] = field(default_factory=dict)
    single: bool = False
    """It came from an operator's own endpoint: paths name no node, and it may update in place."""

    @classmethod
    def of_operator(
        cls,
        op: str,
        inputs: Mapping[str, Input | Number],
        params: Mapping[str, Any],
        expect: Mapping[str, Expectation] | None = None,
    ) -> "Graph":
        """The graph of one node, `y`. Its inputs have a namespace of their own, as `where` has an input `y`."""
        tensors = {name: given for name, given in inputs.items() if isinstance(given, Input)}
        wiring = {name: name if isinstance(given, Input) else given for name, given in inputs.items()}
        return cls(tensors, [Node("y", op, wiring, params)], ["y"], expect or {}, single=True)


@dataclass(frozen=True)
class PlanLimits:
    max_nodes: int = 4096
    max_work: int = 2**44


class Fault(NamedTuple):
    code: str
    path: str
    message: str
    limit: str | None = None
    """For a request that is over a limit (413): the field of PlanLimits, or `max_buffer_bytes` (507)."""


class Prediction(NamedTuple):
    dtype: str
    shape: tuple[int | None, ...]
    """None stands for a size that depends on values which validate was not given."""


@dataclass(frozen=True)
class Verdict:
    faults: tuple[Fault, ...]
    outputs: Mapping[str, Prediction]
    plan: Plan | None
    """None if there are faults, or if sizes depend on values that were not given."""
