"""Runs one request: puts each input in the body, in shared memory or by its id, and makes results of the answer."""

import gc
from collections.abc import Mapping
from typing import Any

import numpy as np

from farop import exchange
from farop.arrays import Spec, jsonable
from farop.exchange import Framed, Wire
from farop.lazy import values
from farop.lazy.values import Resident, Snapshot, resident_of
from farop.link import Link
from farop.protocol import json_codec, tensors
from farop.protocol.errors import Error, Gone, Invalid, OutOfMemory, Stale
from farop.protocol.tensors import Array
from farop.shared_memory import WORTHWHILE, SharedMemory
from farop.transport.session import Session

Input = Array | Resident | Snapshot | Spec | int | float

_REMEMBERED_CALLS = 256


class Runner:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._large_outputs: dict[bytes, dict[str, int]] = {}
        self.last_timing: dict[str, Any] | None = None

    async def run(
        self, session: Session, path: str, head: Wire, inputs: Mapping[str, Input], out: Mapping[str, Array]
    ) -> dict[str, Array | Resident]:
        targets = out
        if out:
            head["expect"] = {**{name: _expectation(array) for name, array in out.items()}, **head.get("expect", {})}
            targets = {name: array for name, array in out.items() if _can_receive(array, inputs)}
        try:
            if self._link.shared:
                answer = await self._post_shared(self._link.shared, session, path, head, inputs, targets)
            else:
                answer = await self._post(session, path, head, inputs, targets)
        except Stale as error:
            raise _learn_from(error, inputs) from None
        self.last_timing = answer.get("timing")
        results: dict[str, Array | Resident] = {}
        for name, wire in answer["outputs"].items():
            results[name] = self._resident(wire, inputs) if "id" in wire else deliver(wire["data"], out.get(name))
        return results

    async def put(self, session: Session, array: Array, ttl: float | None) -> Resident:
        head = exchange.describe(array) | ({} if ttl is None else {"ttl": jsonable(ttl)})
        return self._resident(await self._exchange(session, "/v1/tensors", head, [(head, array)], {}, once=True), {})

    async def get(self, session: Session, resident: Resident, out: Array | None) -> Array:
        targets = {"y": out} if out is not None and _expectation(out) and _can_receive(out, {}) else {}
        wire = await exchange.get(session, values.tensor_path(resident.id), targets)
        resident.heard(wire["version"])
        return deliver(wire["data"], out)

    def _resident(self, wire: Wire, inputs: Mapping[str, Input]) -> Resident:
        if resident := _find(wire["id"], inputs):
            resident.heard(wire["version"])
            return resident
        resident = Resident(wire)
        self._link.hold(resident.id, wire["expires_in"])
        resident.own(self._link.leases.drop)
        return resident

    async def _post(
        self, session: Session, path: str, head: Wire, inputs: Mapping[str, Any], out: Mapping[str, Array]
    ) -> Wire:
        framed: Framed = []
        wires = {}
        for name, given in inputs.items():
            if isinstance(given, np.ndarray):
                wires[name] = exchange.describe(given)
                framed.append((wires[name], given))
            else:
                wires[name] = _reference(given)
        once = "keep" in head or "in_place" in head.get("params", ())
        return await self._exchange(session, path, {"inputs": wires, **head}, framed, out, once)

    async def _exchange(
        self, session: Session, path: str, head: Wire, framed: Framed, out: Mapping[str, Array], once: bool
    ) -> Wire:
        try:
            return await exchange.post(session, path, head, framed, out, once)
        except OutOfMemory:
            # The room may be taken by tensors that this client has dropped, and the server not yet heard of.
            if not self._link.leases.ever_held:
                raise
        gc.collect()
        await self._link.leases.release(session)
        return await exchange.post(session, path, head, framed, out, once)

    async def _post_shared(
        self,
        shared: SharedMemory,
        session: Session,
        path: str,
        head: Wire,
        inputs: Mapping[str, Input],
        out: Mapping[str, Array],
    ) -> Wire:
        lent: list[Array] = []  # Holds each region until the answer has come.
        placed = {name: _share(shared, given, lent) for name, given in inputs.items()}
        # The client knows no shape rules, so it offers the room that the same call needed the last time.
        call = json_codec.dumps([path, head, [_signature(given) for given in inputs.values()]])
        rooms, into = {}, {}
        for name, nbytes in (self._large_outputs.get(call, {}) | {name: out[name].nbytes for name in out}).items():
            if nbytes < WORTHWHILE:
                continue
            room = out[name] if name in out and shared.locate(out[name]) else shared.allocate(nbytes)
            if room is not None and (place := shared.locate(room)):
                rooms[name], into[name] = room, place | {"nbytes": nbytes}
        try:
            answer = await self._post(session, path, head | {"into": into} if into else head, placed, out)
        except BaseException as error:
            if isinstance(error, Gone) and error.code == "region_gone":  # The server has restarted.
                shared.close()
                return await self._post(session, path, head, inputs, out)
            if not (isinstance(error, Error) and error.status < 500):
                shared.retire_lent()
            raise
        large = {}
        for name, wire in answer["outputs"].items():
            if "region" in wire:
                room = rooms[name]
                wire["data"] = room if room is out.get(name) else tensors.view(room, wire["dtype"], wire["shape"])
            if "data" in wire and wire["data"].nbytes >= WORTHWHILE:
                large[name] = wire["data"].nbytes
        if large:
            if len(self._large_outputs) >= _REMEMBERED_CALLS:
                self._large_outputs.clear()
            self._large_outputs[call] = large
        return answer


def _share(shared: SharedMemory, given: Input, lent: list[Array]) -> Input | Wire:
    """A large array as its place in shared memory, where it is copied unless it lies there already."""
    if not isinstance(given, np.ndarray) or given.nbytes < WORTHWHILE:
        return given
    place = shared.locate(given)
    if place is None and (block := shared.allocate(given.nbytes)) is not None:
        block[:] = tensors.raw(given)
        lent.append(block)
        place = shared.locate(block)
    return exchange.describe(given) | place if place else given


def _signature(given: Input) -> Any:
    if isinstance(given, np.ndarray):
        return exchange.describe(given)
    return resident.spec.wire() if (resident := resident_of(given)) else None


def _reference(given: Any) -> Any:
    if isinstance(given, Snapshot):
        return {"id": given.resident.id, "version": given.version}
    return {"id": given.id} if isinstance(given, Resident) else jsonable(given)


def _expectation(out: Array) -> Wire:
    if not isinstance(out, np.ndarray) or not out.flags.writeable or not tensors.dtype_name(out.dtype):
        raise Invalid("out must be a writable NumPy array of one of farop's dtypes", "bad_out")
    return exchange.describe(out)


def _can_receive(out: Array, inputs: Mapping[str, Input]) -> bool:
    """An input must outlast a broken download, which is then retried, and the server may still be reading it."""
    overlaps = any(isinstance(given, np.ndarray) and np.may_share_memory(out, given) for given in inputs.values())
    return out.flags.c_contiguous and out.dtype.isnative and not overlaps


def deliver(result: Array, out: Array | None) -> Array:
    if out is None or out is result:
        return result
    if _expectation(out) != exchange.describe(result):
        raise Invalid(
            f"out is {out.dtype} {list(out.shape)}, but the result is {result.dtype} {list(result.shape)}", "bad_out"
        )
    out[...] = result
    return out


def _find(tensor_id: str | None, inputs: Mapping[str, Input]) -> Resident | None:
    for given in inputs.values():
        if (resident := resident_of(given)) and resident.id == tensor_id:
            return resident
    return None


def _learn_from(error: Stale, inputs: Mapping[str, Input]) -> Stale:
    """Someone else updated a tensor. Lazy tensors built from now on must name its new version."""
    for detail in error.details:
        if resident := _find(detail.get("id"), inputs):
            resident.heard(detail["version"])
            return values.stale(resident)
    return error
