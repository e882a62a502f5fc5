"""From a request's JSON to a Job."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from farop.protocol import json_codec, models, tensors
from farop.protocol.errors import Invalid, Malformed
from farop.protocol.models import WireTensor
from farop_service.engine import Described, Given, Inline, Job, Resident, Shared, Streamed
from farop_service.plan import Spec
from farop_service.planner.graph import Expectation, Fault, Graph, Node, Number
from farop_service.settings import Settings, over_limit

GRAPH = "/graph"
PUT = "/tensor"
"""With the names of the operators, these two are the kinds of document."""


class Request(NamedTuple):
    job: Job
    framed: dict[str, WireTensor]
    """The tensors whose bytes follow the JSON."""


class Reading(NamedTuple):
    """How a document is to be taken."""

    kind: str
    validating: bool
    """A fault in a tensor is noted in the job and not raised, and tensors need no data."""
    has_payload: bool


def request_of(document: Any, reading: Reading, settings: Settings) -> Request:
    if reading.kind == PUT:
        put = models.parse(models.PutRequest, document)
        if put.id is not None:
            raise Invalid("send the tensor's dtype and data; its id is the server's to give", "bad_tensor")
        return _request(Graph({}, [], []), {"tensor": put}, reading, ttl=put.ttl)
    _check_counts(document, settings.max_nodes)
    request: models.GraphRequest | models.OperatorRequest
    if reading.kind == GRAPH:
        request = models.parse(models.GraphRequest, document)
        nodes = [Node(node.name, node.op, node.inputs, node.params) for node in request.nodes]
        wired, outputs = request.inputs, request.outputs
    else:
        request = models.parse(models.OperatorRequest, document)
        wired = {name: given for name, given in request.inputs.items() if isinstance(given, WireTensor)}
        wiring = {name: name if name in wired else _number(name, given) for name, given in request.inputs.items()}
        nodes, outputs = [Node("y", reading.kind, wiring, request.params)], ["y"]
    check_nesting([node.params for node in nodes], settings.max_nesting)
    expect = {name: Expectation(wanted.dtype, wanted.shape) for name, wanted in request.expect.items()}
    graph = Graph({}, nodes, outputs, expect, single=reading.kind != GRAPH)
    keep = frozenset(request.keep)
    return _request(graph, wired, reading, keep=keep, ttl=request.ttl, into=request.into, source=request.source)


def check_nesting(params: list[Mapping[str, Any]], limit: int) -> None:
    level: list[Any] = params
    for _ in range(limit + 1):
        members = chain.from_iterable(value.values() if isinstance(value, dict) else value for value in level)
        if not (level := [member for member in members if isinstance(member, dict | list)]):
            return
    raise over_limit("a parameter has lists or objects nested deeper", "max_nesting", limit)


def _check_counts(document: Any, max_nodes: int) -> None:
    """Comes before any work that is in proportion to them."""
    if isinstance(document, dict):
        for part, members in document.items():
            limit = max_nodes if part == "nodes" else 4 * max_nodes
            if isinstance(members, dict | list) and len(members) > limit:
                raise over_limit(f"the request has {len(members)} {part[:20]}", "max_nodes", limit)


def _number(name: str, given: Any) -> Number:
    number = json_codec.non_finite(given) if isinstance(given, str) else given
    if number is None:
        raise Malformed(f"inputs.{name} is the string {given[:40]!r}; it must be a tensor or a number")
    return number


def _request(graph: Graph, wired: Mapping[str, WireTensor], reading: Reading, **options: Any) -> Request:
    inputs: dict[str, Given] = {}
    faults = []
    for name, tensor in wired.items():
        try:
            inputs[name] = _given(name, tensor, reading)
        except Invalid as error:
            fault = Fault(error.code, f"inputs.{name}", error.message)
            if not reading.validating:
                raise Invalid(error.message, error.code, [dict(zip(Fault._fields[:3], fault, strict=False))]) from None
            faults.append(fault)
            inputs[name] = Described(Spec("", ()))
    framed = {name: wired[name] for name, given in inputs.items() if isinstance(given, Streamed)}
    return Request(Job(graph, inputs, faults=tuple(faults), **options), framed)


def _given(name: str, tensor: WireTensor, reading: Reading) -> Given:
    places = (tensor.data is not None) + (tensor.id is not None) + (tensor.region is not None)
    if places > 1 or (places and tensor.offset is not None and tensor.region is None):
        raise Invalid(f"{name} must have just one of data, id, offset and region", "bad_tensor")
    if tensor.id is not None:
        return Resident(tensor.id, tensor.version, tensor.dtype, None if tensor.shape is None else tuple(tensor.shape))
    if tensor.data is not None:
        return inline(json_codec.decode_tensor(name, tensor.dtype, tensor.shape, tensor.data))
    spec = Spec(tensors.checked_dtype(name, tensor.dtype), tensors.checked_shape(name, tensor.shape))
    if tensor.region is not None:
        return Shared(spec, tensor.region, tensor.offset or 0)
    if reading.has_payload:
        return Streamed(spec, tensor.offset or 0)
    if reading.validating:
        return Described(spec)
    if spec.size:
        raise Invalid(f"{name} has no data and no id; only validate takes a tensor without", "no_data")
    return Inline(spec, memoryview(b""))


def inline(array: tensors.Array) -> Inline:
    """The input for an array in C order and native byte order."""
    dtype = tensors.dtype_name(array.dtype)
    assert dtype is not None
    return Inline(Spec(dtype, array.shape), tensors.raw(array))
