"""What Client and AsyncClient do, written once."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from farop import validation
from farop.arrays import Spec, as_array, jsonable
from farop.catalogue import Catalogue, is_bare
from farop.lazy import explanation, tracing
from farop.lazy.tensor import Tensor
from farop.lazy.values import Graph, Node, Resident
from farop.link import Link
from farop.protocol import json_codec
from farop.protocol.errors import Invalid
from farop.protocol.models import Verdict
from farop.protocol.tensors import Array
from farop.runner import Input, Runner, deliver
from farop.transport.session import Session
from farop.transport.settings import Settings
from farop.transport.waiting import finish

_OPTIONS = frozenset(("out", "keep", "ttl", "expect"))


class Core:
    def __init__(self, settings: Settings, blocking: bool) -> None:
        self.link = Link(settings, blocking)
        self.session = self.link.session
        self.runner = Runner(self.link)
        self.catalogue = Catalogue()
        self._loading = asyncio.Lock()
        self._specs = validation.Specs()

    def drive(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """The result for a Client, and the coroutine to await for an AsyncClient."""
        return finish(coroutine) if self.session.blocking else coroutine

    async def load_catalogue(self) -> Catalogue:
        if not self.catalogue:
            async with nullcontext() if self.session.blocking else self._loading:
                self.catalogue = self.catalogue or Catalogue.of(await self.ops())
        return self.catalogue

    async def ops(self) -> list[dict[str, Any]]:
        """The server's operators, each with its inputs, parameters and an example."""
        return list((await self.session.get("/v1/ops", "ops"))["ops"])

    async def device(self) -> dict[str, Any]:
        """The server's device: its name, type, driver, memory, dtypes and limits."""
        return dict(await self.session.get("/v1/device", "name"))

    def call(
        self, op: str, args: Sequence[Any], params: dict[str, Any], inputs: Mapping[str, Any] | None = None
    ) -> Any:
        """A lazy Tensor if an input is one or a function is being traced; otherwise the call runs now."""
        if not self.catalogue:
            return self.drive(self._first_call(op, args, params, inputs))
        signature = self.catalogue[op]
        given = signature.spread(signature.bind(args, params) if inputs is None else inputs)
        options = {}
        for name in _OPTIONS.intersection(params):
            if (value := params.pop(name)) is not None and value is not False:
                options[name] = value
        params = {name: jsonable(value) for name, value in params.items()}
        if options or params.get("in_place"):
            tracing.forbid("update in place" if params.get("in_place") else f"use {min(options)}=")
        elif tracing.active.get() or Tensor in map(type, given.values()):
            return Tensor(self, Node(op, {name: self._operand(name, value) for name, value in given.items()}, params))
        return self.drive(self._run_operator(op, given, params, **options))

    async def _first_call(self, *call: Any) -> Any:
        await self.load_catalogue()
        result = self.call(*call)
        return result if self.session.blocking else await result

    def _operand(self, name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._value(value)
        # The copy is what keeps a lazy tensor from seeing later writes to the caller's array.
        return value if is_bare(value) else as_array(value, name).copy()

    def _value(self, tensor: Tensor) -> Node | Resident | Array:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected a farop.Tensor, not a {type(tensor).__name__}")
        if tensor._core is not self and tensor._core.session.settings.url != self.session.settings.url:
            raise Invalid(f"this Tensor is on another server, {tensor._core.session.settings.url}", "foreign_tensor")
        return tensor._value

    async def _inputs(self, given: Mapping[str, Any]) -> dict[str, Input]:
        """Inputs for a request that runs now. Lazy ones are first computed and left on the device."""
        inputs: dict[str, Any] = {
            name: self._value(value) if type(value) is Tensor else value if is_bare(value) else as_array(value, name)
            for name, value in given.items()
        }
        if lazy := {name: value for name, value in inputs.items() if type(value) is Node}:
            inputs.update(zip(lazy, await self._evaluate(self.session, list(lazy.values()), keep=True), strict=True))
        return inputs

    async def _run_operator(
        self,
        op: str,
        given: Mapping[str, Any],
        params: dict[str, Any],
        out: Array | None = None,
        keep: bool = False,
        ttl: float | None = None,
        expect: Any = None,
    ) -> Array | Tensor:
        target = given.get("data") if params.get("in_place") else None
        if isinstance(target, Tensor) and target.id is None:
            raise Invalid(f"{op}: in_place needs a resident tensor, but data is lazy; keep() it first", "not_resident")
        if out is not None and (keep or target is not None):
            raise Invalid(f"{op}: the result stays on the device, so it cannot go to out", "bad_out")
        head = {"params": params} | _options(["y"] if keep else (), ttl, _for_y(expect))
        inputs = await self._inputs(given)
        results = await self.runner.run(
            self.session, f"/v1/ops/{op}/run", head, inputs, {} if out is None else {"y": out}
        )
        result = results["y"]
        return (
            target if isinstance(target, Tensor) else Tensor(self, result) if isinstance(result, Resident) else result
        )

    async def run_graph(
        self,
        inputs: Mapping[str, Any],
        nodes: Sequence[Mapping[str, Any]],
        outputs: Sequence[str],
        *,
        keep: Sequence[str] = (),
        ttl: float | None = None,
        expect: Mapping[str, Any] | None = None,
        out: Mapping[str, Array] | None = None,
    ) -> dict[str, Any]:
        """Runs nodes written as in the HTTP API. Gives each output by name: an array, or a Tensor if it is kept."""
        tracing.forbid("run a graph")
        if keep:
            await self.load_catalogue()
        head = {"nodes": jsonable(nodes), "outputs": outputs} | _options(keep, ttl, expect)
        results = await self.runner.run(self.session, "/v1/graphs/run", head, await self._inputs(inputs), out or {})
        return {name: Tensor(self, value) if isinstance(value, Resident) else value for name, value in results.items()}

    async def validate(self, op: str, inputs: Mapping[str, Any], /, *, expect: Any = None, **params: Any) -> Verdict:
        """Whether run would accept this, and what it would give. Inputs may be Specs. No tensor data is sent."""
        given = (await self.load_catalogue())[op].spread(inputs)
        head = {"params": jsonable(params)} | _options((), None, _for_y(expect))
        return await self._validate(f"/v1/ops/{op}/validate", head, given)

    async def validate_graph(
        self,
        inputs: Mapping[str, Any],
        nodes: Sequence[Mapping[str, Any]],
        outputs: Sequence[str],
        *,
        expect: Mapping[str, Any] | None = None,
        source: bool = False,
    ) -> Verdict:
        """Whether run_graph would accept this, with its plan; and with each kernel's OpenCL C if `source`."""
        head = {"nodes": jsonable(nodes), "outputs": outputs, "source": source} | _options((), None, expect)
        return await self._validate(validation.GRAPHS, head, inputs)

    async def _validate(self, path: str, head: dict[str, Any], given: Mapping[str, Any]) -> Verdict:
        inputs = {}
        for name, value in given.items():
            if isinstance(value, Tensor):
                known = self._value(value)
                value = await self.spec(value, self.session) if isinstance(known, Node) else known
            elif not (isinstance(value, Spec | dict) or is_bare(value)):
                value = as_array(value, name, contiguous=False)
            inputs[name] = value
        return await validation.verdict(self.session, path, head, inputs)

    async def put(self, array: Any, ttl: float | None = None) -> Tensor:
        """Uploads an array. It stays on the device while the Tensor, or a lazy one built on it, is referred to.

        `ttl` is how many seconds it would outlive this process if that died.
        """
        await self.load_catalogue()
        if isinstance(array, Tensor):
            dtype = (await self.spec(array, self.session)).dtype
            return await self.keep_one(array.astype(dtype), ttl)
        return Tensor(self, await self.runner.put(self.session, as_array(array, "the array"), ttl))

    async def lazy(self, array: Any) -> Tensor:
        """A copy of an array as a lazy Tensor. It travels with the request that reads a result of it."""
        await self.load_catalogue()
        return Tensor(self, as_array(array, "the array").copy())

    async def attach(self, tensor_id: str) -> Tensor:
        """A Tensor for the id of one that someone else made. Its lease stays theirs to renew and to end."""
        await self.load_catalogue()
        return Tensor(self, await validation.look_up(self.session, tensor_id))

    async def free(self, tensor: Tensor) -> None:
        resident = self._value(tensor)
        if not isinstance(resident, Resident):
            raise Invalid("only a resident tensor can be freed; this one is lazy", "not_resident")
        await self.session.post("/v1/tensors/release", json_codec.dumps({"ids": [resident.id]}))
        if resident.drop:
            resident.drop()

    async def read(self, *tensors: Tensor) -> tuple[Array, ...]:
        """The values of several tensors, from one request in which they share their common work."""
        if len(tensors) == 1:
            return (await self.read_one(tensors[0], self.session),)
        values = [self._value(tensor) for tensor in tensors]
        remote = iter(await self._evaluate(self.session, [value for value in values if type(value) is not np.ndarray]))
        return tuple(value.copy() if type(value) is np.ndarray else next(remote) for value in values)

    async def read_one(self, tensor: Tensor, session: Session, out: Array | None = None) -> Array:
        tracing.forbid("read a Tensor")
        value = self._value(tensor)
        if isinstance(value, Resident):
            return await self.runner.get(session, value, out)
        if isinstance(value, Node):
            return (await self._evaluate(session, [value], out=out))[0]  # type: ignore[no-any-return]
        return deliver(value.copy(), out)

    async def keep(self, *tensors: Tensor, ttl: float | None = None) -> tuple[Tensor, ...]:
        """Computes lazy tensors in one request and leaves them on the device. Returns them, now resident."""
        tracing.forbid("keep a Tensor")
        for tensor in tensors:
            if isinstance(array := self._value(tensor), np.ndarray):
                tensor._value = await self.runner.put(self.session, array, ttl)
        lazy = [tensor for tensor in tensors if isinstance(tensor._value, Node)]
        residents = await self._evaluate(self.session, [tensor._value for tensor in lazy], keep=True, ttl=ttl)
        for tensor, resident in zip(lazy, residents, strict=True):
            tensor._value = resident
        return tensors

    async def keep_one(self, tensor: Tensor, ttl: float | None) -> Tensor:
        return (await self.keep(tensor, ttl=ttl))[0]

    async def _evaluate(
        self,
        session: Session,
        values: list[Any],
        keep: bool = False,
        ttl: float | None = None,
        out: Array | None = None,
    ) -> list[Any]:
        if not values:
            return []
        tracing.forbid("read a Tensor")
        graph = Graph(values)
        head = graph.document()
        head |= _options(head["outputs"] if keep else (), ttl, None)
        targets = {} if out is None else {graph.results[0]: out}
        results = await self.runner.run(session, "/v1/graphs/run", head, graph.inputs, targets)
        seen: set[str] = set()
        each: list[Any] = []
        for name in graph.results:  # A value that was asked for twice must not give one array twice.
            result = results[name]
            each.append(result.copy() if name in seen and isinstance(result, np.ndarray) else result)
            seen.add(name)
        return each

    async def spec(self, tensor: Tensor, session: Session) -> Spec:
        if known := tensor._known_spec():
            return known
        assert isinstance(tensor._value, Node)
        return await self._specs.of(session, tensor._value)

    async def explain(self, *tensors: Tensor, source: bool = False) -> str:
        """The kernels that reading these tensors would run, as text; with their generated OpenCL C if `source`."""
        graph = Graph([self._value(tensor) for tensor in tensors])
        return explanation.explain(graph, await validation.plan(self.session, graph, source))


def _for_y(expect: Any) -> Any:
    return {"y": expect} if isinstance(expect, Spec) else expect


def _options(keep: Sequence[str], ttl: float | None, expect: Mapping[str, Any] | None) -> dict[str, Any]:
    if not keep and ttl is None and expect is None:
        return {}
    options = {"keep": keep or None, "ttl": ttl, "expect": expect}
    return {name: jsonable(value) for name, value in options.items() if value is not None}
