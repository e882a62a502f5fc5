"""Validate requests: verdicts, and the shapes and plans of lazy tensors. They carry no tensor data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from farop import exchange
from farop.arrays import Spec, jsonable
from farop.lazy.values import Graph, Node, Resident, resident_of
from farop.protocol import json_codec
from farop.protocol.errors import Invalid, Stale
from farop.protocol.models import Verdict
from farop.transport.session import Session

GRAPHS = "/v1/graphs/validate"

_CACHED_SPECS = 1024
_VALUES_FOR_PLANNING = 4
"""The elements of integer vectors up to this long are sent after all, as a shape can depend on them."""


async def verdict(session: Session, path: str, head: Mapping[str, Any], inputs: Mapping[str, Any]) -> Verdict:
    body = {"inputs": {name: _described(given, by_id=True) for name, given in inputs.items()}, **head}
    return Verdict.model_validate(await session.post(path, json_codec.dumps(body)))


async def plan(session: Session, graph: Graph, source: bool) -> Verdict:
    return await _valid(session, _body(graph, source=source))


async def look_up(session: Session, tensor_id: str) -> Resident:
    """A resident tensor's dtype, shape and version, without its data."""

    async def at(version: int | None) -> Resident:
        body = {"inputs": {"x": {"id": tensor_id, "version": version}}, "outputs": ["x"]}
        found = (await _valid(session, json_codec.dumps(body))).outputs["x"]
        return Resident({"id": tensor_id, "dtype": found.dtype, "shape": found.shape, "version": version})

    try:
        return await at(0)
    except Stale as error:
        resident = await at(None)
        resident.heard(error.details[0]["version"])
        return resident


class Specs:
    """Remembers answers by request, so that a function that is traced again asks nothing again."""

    def __init__(self) -> None:
        self._known: dict[bytes, Spec] = {}

    async def of(self, session: Session, node: Node) -> Spec:
        graph = Graph([node], shapes_only=True)
        body = _body(graph)
        if (spec := self._known.get(body)) is None:
            output = (await _valid(session, body)).outputs[graph.results[0]]
            spec = Spec(output.dtype, output.shape)  # type: ignore[arg-type]
            if len(self._known) >= _CACHED_SPECS:
                self._known.clear()
            if b'"id":' not in body:  # What a resident tensor holds can change.
                self._known[body] = spec
        node.spec = spec
        return spec


async def _valid(session: Session, body: bytes) -> Verdict:
    answer = Verdict.model_validate(await session.post(GRAPHS, body))
    if not answer.valid:
        raise Invalid(answer.errors[0].message, answer.errors[0].code, [fault.model_dump() for fault in answer.errors])
    return answer


def _body(graph: Graph, **options: Any) -> bytes:
    inputs = {name: _described(given, by_id=False) for name, given in graph.inputs.items()}
    return json_codec.dumps({"inputs": inputs, **graph.document(), **options})


def _described(given: Any, by_id: bool) -> Any:
    if resident := resident_of(given):
        spec = resident.spec
        return {"id": resident.id} if by_id or _may_set_a_shape(spec.dtype, spec.shape) else spec.wire()
    if isinstance(given, np.ndarray):
        wire = exchange.describe(given)
        return wire | {"data": given.tolist()} if _may_set_a_shape(wire["dtype"], given.shape) else wire
    return jsonable(given)


def _may_set_a_shape(dtype: str, shape: tuple[int, ...]) -> bool:
    return "int" in dtype and len(shape) == 1 and shape[0] <= _VALUES_FOR_PLANNING
