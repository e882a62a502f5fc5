"""The soak and the overload run: many callers on one real server, with every answer checked."""

import asyncio
import contextlib
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import uvloop

import farop
from benchmarks.robustness import traffic
from benchmarks.robustness.wire import TOKEN, Caller, Request
from tests.servers import Server

_GOOD = [make for make, weight in traffic.GOOD.items() for _ in range(weight)]
_FAULTS_KEPT = 20
_GAUGES = {
    "host": ("process_resident_memory_bytes", {}),
    "files": ("process_open_fds", {}),
    "queue": ("farop_queue_length", {}),
    "buffered": ("farop_host_memory_bytes", {"kind": "buffered"}),
    **{kind: ("farop_device_memory_bytes", {"kind": kind}) for kind in ("used", "pooled", "reserved", "resident")},
}


@contextlib.contextmanager
def started(*flags):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(["--token", TOKEN, *flags], Path(folder, "log"))
        server.http.headers["Authorization"] = f"Bearer {TOKEN}"
        try:
            yield server
        finally:
            server.stop()


def gauges(server):
    """Read once the server is at rest, or has had ten seconds to get there."""
    deadline = time.monotonic() + 10
    while server.metric("farop_queue_length") and time.monotonic() < deadline:
        time.sleep(0.05)
    return {key: int(server.metric(name, **labels)) for key, (name, labels) in _GAUGES.items()}


class Load:
    def __init__(self, server, seed):
        self.server = server
        self.rng = np.random.default_rng(seed)
        self.counts = Counter()
        self.faults = []
        self.sent = 0

    def round(self, callers, requests, step):
        """Each caller repeats `step` until so many requests have been sent."""
        end = self.sent + requests

        async def call():
            with contextlib.closing(Caller(self.server.url)) as caller:
                while self.sent < end:
                    try:
                        await step(self, caller)
                    except Exception as error:
                        self.fail(repr(error)[:300])
                        caller.close()

        async def call_together():
            await asyncio.gather(*(call() for _ in range(callers)))

        uvloop.run(call_together())

    def fail(self, fault):
        self.counts["failed"] += 1
        self.faults = [*self.faults, fault][:_FAULTS_KEPT]

    async def served(self, caller, request, status=200):
        self.sent += 1
        answer = await caller.exchange(request)
        assert answer.status == status, (request.path, answer.status, answer.body[:200])
        self.counts["good" if status < 400 else "bad"] += 1
        return answer

    def result(self):
        """A line of the server's log above a warning, or one that is not its own, is a fault too."""
        for line in self.server.log.splitlines():
            if not line.startswith("{") or json.loads(line)["level"].lower() not in ("info", "warning"):
                self.fail(line[-1000:])
        device = self.server.http.get("/v1/device").json()
        return {"device": device["name"], "requests": self.sent, "counts": dict(self.counts), "faults": self.faults}


def check(answer, want):
    got = traffic.output_of(answer)
    assert got.dtype == want.dtype and np.array_equal(got, want), "a wrong answer"


async def mixed(load, caller):
    # A resident tensor's life takes four requests, so these shares make a tenth of the requests bad or cut off.
    if (draw := load.rng.random()) < 0.055:
        assert (await load.served(caller, *traffic.bad(load.rng))).json()["error"]
    elif draw < 0.11:
        await _cut_off(load, caller)
    elif draw < 0.14:
        await _resident(load, caller)
    else:
        request, want = _GOOD[load.rng.integers(len(_GOOD))](load.rng)
        check(await load.served(caller, request), want)


async def _cut_off(load, caller):
    """In the head, in the body, with all sent, or in the answer; by a close or by a reset."""
    rng = load.rng
    data = (traffic.large if rng.random() < 0.1 else _GOOD[rng.integers(len(_GOOD))])(rng)[0].encoded()
    stage = rng.integers(4)
    load.sent += 1
    await caller.send(data[: (rng.integers(1, 100), rng.integers(len(data)), None, None)[stage]])
    await (caller.first_byte() if stage == 3 else asyncio.sleep(rng.random() / 200))
    caller.close(reset=rng.random() < 0.5)
    load.counts["cut_off"] += 1


async def _resident(load, caller):
    table = traffic.numbers(load.rng, load.rng.integers(1, 200), 8)
    put = Request("/v1/tensors", traffic.as_npy(table), {"Content-Type": "application/x-npy"})
    id = (await load.served(caller, put)).json()["id"]
    arrays = {"indices": load.rng.integers(0, len(table), (16, 1)), "updates": traffic.numbers(load.rng, 16, 8)}
    options = {"inputs": {"data": {"id": id}}, "params": {"function": "add", "in_place": True}}
    await load.served(caller, traffic.in_binary("/v1/ops/scatter/run", arrays, **options))
    np.add.at(table, arrays["indices"][:, 0], arrays["updates"])
    check(await load.served(caller, Request(f"/v1/tensors/{id}", method="GET")), table)
    await load.served(caller, Request(f"/v1/tensors/{id}", method="DELETE"), 204)


def soak(requests=100_000, callers=64, rounds=20, seed=0, flags=()):
    with started(*flags) as server:
        load, samples = Load(server, seed), []
        for number in range(1, rounds + 1):
            load.round(callers, number * requests // rounds - load.sent, mixed)
            samples.append({"after": load.sent, **gauges(server)})
        return load.result() | {"callers": callers, "flags": list(flags), "samples": samples}


def overload(requests=20_000, callers=640, rounds=4, seed=0, flags=()):
    """Callers that try again at once, and then callers that use the Python client, which backs off."""
    with started(*flags) as server:
        load, samples = Load(server, seed), []
        # Made beforehand, or the callers would be slower than the server.
        heavy = [traffic.matmul(load.rng, 192) for _ in range(64)]
        prepared = heavy + [make(load.rng) for make in _GOOD]

        async def insist(load, caller):
            request, want = prepared[load.rng.integers(len(prepared))]
            load.sent += 1
            if (answer := await caller.exchange(request)).status == 503:
                assert int(answer.headers["retry-after"]) > 0 and answer.json()["code"] == "busy"
                load.counts["refused"] += 1
            else:
                assert answer.status == 200, (answer.status, answer.body[:200])
                check(answer, want)
                load.counts["good"] += 1

        for _ in range(rounds):
            load.round(callers, requests // rounds, insist)
            samples.append({"after": load.sent, **gauges(server)})
        refused = server.metric("farop_requests_total", status="503")
        client = {"calls": _with_the_client(load, callers)}
        client["retried"] = int(server.metric("farop_requests_total", status="503") - refused)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
        return load.result() | {"callers": callers, "samples": samples, "client": client, "peak_host": peak}


def _with_the_client(load, callers, calls_each=3):
    """Returns the number of calls that gave the right answer."""
    a, b = traffic.numbers(load.rng, 192, 192), traffic.numbers(load.rng, 192, 192)
    product = a @ b

    async def call(gpu, number):
        right = 0
        for _ in range(calls_each):
            try:
                assert np.array_equal(await gpu.matmul(np.roll(a, number, 0), b), np.roll(product, number, 0))
                right += 1
            except (farop.Error, AssertionError) as error:
                load.fail(repr(error)[:300])
        return right

    async def call_together():
        async with contextlib.AsyncExitStack() as stack:
            # One client would hold its callers back by itself.
            clients = [farop.AsyncClient(load.server.url, token=TOKEN) for _ in range(callers)]
            opened = [await stack.enter_async_context(client) for client in clients]
            return sum(await asyncio.gather(*(call(gpu, number) for number, gpu in enumerate(opened))))

    return uvloop.run(call_together())
