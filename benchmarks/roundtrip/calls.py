"""Each way of calling a server, as its users would write it: a float32 array in, an array out.

Each is a generator that sets up, yields the call, and cleans up. Libraries are imported where they are used, since
Triton's client lives in another virtualenv.
"""

import os
import random
import socket
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Calls = Iterator[Callable[[], Any]]

server_timings: list[dict[str, Any]] = []
"""What farop said about the calls that keep it."""


def _operator(gpu: Any, op: str) -> Callable[..., Any]:
    return gpu.sigmoid if op == "sigmoid" else lambda x, **options: gpu.cast(x, to="float32", **options)


def farop(address: str, op: str, x: np.ndarray) -> Calls:
    from farop import Client

    with Client(address) as gpu:
        operator = _operator(gpu, op)

        def call() -> Any:
            y = operator(x)
            server_timings.append(gpu.last_timing)
            return y

        yield call


def farop_unix(address: str, op: str, x: np.ndarray) -> Calls:
    yield from farop(address, op, x)


def farop_out(address: str, op: str, x: np.ndarray) -> Calls:
    from farop import Client

    with Client(address) as gpu:
        operator, out = _operator(gpu, op), np.empty_like(x)
        yield lambda: operator(x, out=out)


def farop_async(address: str, op: str, x: np.ndarray) -> Calls:
    from farop import AsyncClient

    operator = _operator(AsyncClient(address), op)

    async def call() -> Any:
        return await operator(x)

    yield call


def farop_in_shared_memory(address: str, op: str, x: np.ndarray) -> Calls:
    from farop import Client

    with Client(address) as gpu:
        operator, shared, out = _operator(gpu, op), gpu.empty(x.shape), gpu.empty(x.shape)
        shared[:] = x

        def call() -> Any:
            shared[0] = x[0]
            return operator(shared, out=out)

        yield call


def farop_json(address: str, op: str, x: np.ndarray) -> Calls:
    import httpx

    from farop.protocol import json_codec

    def call() -> Any:
        body = json_codec.dumps({"inputs": {"x": json_codec.encode_tensor(x)}, "params": {"to": "float32"}})
        answer = json_codec.loads(http.post("/v1/ops/cast/run", content=body).content)
        return json_codec.decode_tensor("y", **answer["outputs"]["y"])

    with httpx.Client(base_url=address, headers={"content-type": "application/json"}) as http:
        yield call


def farop_stdlib_json(address: str, op: str, x: np.ndarray) -> Calls:
    import httpx

    def call() -> Any:
        body = {"inputs": {"x": {"dtype": "float32", "data": x.tolist()}}, "params": {"to": "float32"}}
        return np.array(http.post("/v1/ops/cast/run", json=body).json()["outputs"]["y"]["data"], np.float32)

    with httpx.Client(base_url=address) as http:
        yield call


def farop_new_kernels(address: str, op: str, x: np.ndarray) -> Calls:
    """An identity that no cache has seen, so that every call compiles."""
    from farop import Client

    steps = [lambda t: t * 1, lambda t: t / 1, lambda t: t - 0, lambda t: t.maximum(t), lambda t: t.minimum(t)]

    def chain(t: Any) -> Any:
        for step in random.choices(steps, k=24):
            t = step(t)
        return t

    with Client(address) as gpu:

        def call() -> Any:
            y = gpu.fuse(chain)(x)
            server_timings.append(gpu.last_timing)
            return y

        yield call


def pydantic_lists(address: str, op: str, x: np.ndarray) -> Calls:
    import httpx

    with httpx.Client(base_url=address) as http:
        yield lambda: np.array(http.post(f"/{op}", json={"data": x.tolist()}).json()["data"], np.float32)


def plain_httpx(address: str, op: str, x: np.ndarray) -> Calls:
    import httpx

    with httpx.Client(base_url=address, timeout=120) as http:
        yield lambda: np.frombuffer(http.post(f"/{op}", content=x.tobytes()).content, np.float32)


def raw_tcp(address: str, op: str, x: np.ndarray) -> Calls:
    def call() -> Any:
        y = np.empty_like(x)
        connection.sendall(x.data)
        connection.recv_into(y.data, 0, socket.MSG_WAITALL)
        return y

    host, port = address.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(x.nbytes.to_bytes(8, "little"))
        yield call


def _triton(library: Any, address: str, op: str, x: np.ndarray) -> Calls:
    def call() -> Any:
        given = library.InferInput("x", list(x.shape), "FP32")
        given.set_data_from_numpy(x)
        return client.infer(op, [given]).as_numpy("y")

    with library.InferenceServerClient(address) as client:
        yield call


def triton_http(address: str, op: str, x: np.ndarray) -> Calls:
    import tritonclient.http

    yield from _triton(tritonclient.http, address, op, x)


def triton_grpc(address: str, op: str, x: np.ndarray) -> Calls:
    import tritonclient.grpc

    yield from _triton(tritonclient.grpc, address, op, x)


def triton_shared_memory(address: str, op: str, x: np.ndarray, copies: bool = True) -> Calls:
    import tritonclient.http as library
    from tritonclient.utils import shared_memory

    def call() -> Any:
        if copies:
            inside["x"][:] = x
        else:
            inside["x"][0] = x[0]
        client.infer(op, [given], outputs=[wanted])
        # The next call overwrites the region, so a result that is the caller's own takes a copy.
        return inside["y"].copy() if copies else inside["y"]

    names = {role: f"farop-roundtrip-{os.getpid()}-{role}" for role in "xy"}
    regions = {
        role: shared_memory.create_shared_memory_region(name, f"/{name}", x.nbytes) for role, name in names.items()
    }
    inside = {
        role: shared_memory.get_contents_as_numpy(region, np.float32, x.shape) for role, region in regions.items()
    }
    inside["x"][:] = x
    given, wanted = library.InferInput("x", list(x.shape), "FP32"), library.InferRequestedOutput("y")
    given.set_shared_memory(names["x"], x.nbytes)
    wanted.set_shared_memory(names["y"], x.nbytes)
    with library.InferenceServerClient(address) as client:
        try:
            for name in names.values():
                client.register_system_shared_memory(name, f"/{name}", x.nbytes)
            yield call
        finally:
            inside.clear()
            for role, region in regions.items():
                client.unregister_system_shared_memory(names[role])
                shared_memory.destroy_shared_memory_region(region)


def triton_in_shared_memory(address: str, op: str, x: np.ndarray) -> Calls:
    yield from triton_shared_memory(address, op, x, copies=False)
