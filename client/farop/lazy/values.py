"""What a Tensor stands for, and how several such values become one graph request."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from farop.arrays import Spec, jsonable
from farop.lazy import tracing
from farop.protocol.errors import Stale
from farop.protocol.tensors import Array


class Resident:
    """A tensor on the device. `version` counts its in-place updates, as far as this client has heard of them."""

    def __init__(self, wire: Mapping[str, Any]) -> None:
        self.id: str = wire["id"]
        self.spec = Spec(wire["dtype"], wire["shape"])
        self.version: int = wire.get("version") or 0
        self.drop: Callable[[], object] | None = None

    def own(self, drop: Callable[[str], None]) -> None:
        """Calls `drop` once nothing refers to this tensor."""
        self.drop = finalizer = weakref.finalize(self, drop, self.id)
        finalizer.atexit = False

    def heard(self, version: int) -> None:
        self.version = max(version, self.version)


def tensor_path(tensor_id: str) -> str:
    return f"/v1/tensors/{quote(tensor_id, safe='')}"


class Snapshot(NamedTuple):
    """A resident tensor as it was when a node took it as an input."""

    resident: Resident
    version: int
    trace: tracing.Trace | None


class Node:
    __slots__ = ("inputs", "op", "params", "spec")

    def __init__(self, op: str, inputs: Mapping[str, "Operand"], params: Mapping[str, Any]) -> None:
        self.op = op
        self.inputs = {name: _frozen(operand) for name, operand in inputs.items()}
        self.params = params
        self.spec: Spec | None = None


Value = Node | Resident | Array
Operand = Value | Snapshot | int | float


def _frozen(operand: Operand) -> Operand:
    return Snapshot(operand, operand.version, tracing.active.get()) if isinstance(operand, Resident) else operand


def resident_of(given: object) -> Resident | None:
    return given.resident if isinstance(given, Snapshot) else given if isinstance(given, Resident) else None


def stale(resident: Resident) -> Stale:
    return Stale(
        f"a lazy tensor was built from the {resident.spec.dtype} {list(resident.spec.shape)} resident tensor before "
        "an in-place update changed it; read or keep() the lazy tensor before the update, or build it again"
    )


class Graph:
    """The request for some values. Its names depend on structure alone, so that the server finds its cached plan."""

    def __init__(self, results: Sequence[Value], shapes_only: bool = False) -> None:
        """With `shapes_only`, a node whose dtype and shape are known stands in for everything behind it."""
        self.inputs: dict[str, Array | Resident | Snapshot | Spec] = {}
        self.nodes: list[dict[str, Any]] = []
        self._shapes_only = shapes_only
        self._names: dict[int, str] = {}
        self._add(results)
        self.results = [self._name(result) for result in results]

    def document(self) -> dict[str, Any]:
        return {"nodes": self.nodes, "outputs": list(dict.fromkeys(self.results))}

    def _add(self, results: Iterable[Value]) -> None:
        stack = [result for result in results if isinstance(result, Node)][::-1]
        while stack:
            node = stack[-1]
            if id(node) in self._names:
                stack.pop()
            elif self._shapes_only and node.spec:
                self._add_input(node, node.spec)
            elif waiting := [
                operand
                for operand in node.inputs.values()
                if isinstance(operand, Node) and id(operand) not in self._names
            ]:
                stack.extend(reversed(waiting))
            else:
                wiring = {
                    name: jsonable(operand) if isinstance(operand, int | float) else self._name(operand)
                    for name, operand in node.inputs.items()
                }
                name = self._names[id(node)] = f"{node.op}_{len(self.nodes)}"
                self.nodes.append({"name": name, "op": node.op, "inputs": wiring, "params": node.params})

    def _name(self, operand: Value | Snapshot) -> str:
        if isinstance(operand, Snapshot):
            name = self._name(operand.resident)
            if not (self._shapes_only or (operand.trace and operand.trace.running)):
                if operand.version != operand.resident.version:
                    raise stale(operand.resident)
                self.inputs[name] = operand
            return name
        if id(operand) not in self._names:
            assert not isinstance(operand, Node)
            self._add_input(operand, operand)
        return self._names[id(operand)]

    def _add_input(self, key: Value, given: Array | Resident | Spec) -> None:
        name = self._names[id(key)] = f"input_{len(self.inputs)}"
        self.inputs[name] = given
