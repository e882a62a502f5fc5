"""A process that makes and times one kind of call, on orders that come as lines of JSON."""

import asyncio
import inspect
import json
import subprocess
import sys
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.roundtrip import calls


class Caller:
    """The handle on such a process. Each has its own, so that none inherits another's heap or threads."""

    def __init__(self, call: Callable[..., Any], address: str, python: Path | str = sys.executable) -> None:
        self.name = call.__name__
        command = [str(python), "-m", "benchmarks.roundtrip.caller", self.name, address]
        root = Path(__file__).parents[2]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root)

    def order(self, action: str, **arguments: Any) -> None:
        print(json.dumps([action, arguments]), file=self._process.stdin, flush=True)

    def reply(self) -> Any:
        assert self._process.stdout
        return json.loads(self._process.stdout.readline() or sys.exit(f"the caller {self.name} failed"))

    def ask(self, action: str, **arguments: Any) -> Any:
        self.order(action, **arguments)
        return self.reply()

    def __enter__(self) -> "Caller":
        return self

    def __exit__(self, *error: Any) -> None:
        self._process.__exit__(*error)


class _Worker:
    def __init__(self, name: str, address: str) -> None:
        self._make, self._address = getattr(calls, name), address
        self._calls: Generator[Any] | None = None

    async def prepare(self, op: str, nbytes: int) -> None:
        """Sets up, and makes a first call, whose result is checked."""
        await self.finish()
        pattern = np.random.default_rng(0).uniform(-6, 6, 65521).astype(np.float32)
        self._op, self._x = op, np.resize(pattern, nbytes // 4)
        self._calls = self._make(self._address, op, self._x)
        self._call = next(self._calls)
        await self.time(seconds=0)

    async def time(self, seconds: float, most: int = 10**9, pause: float = 0) -> dict[str, Any]:
        """At least one call. The input differs from the last order's, so a stale result fails the check."""
        self._x[0] += 0.125
        calls.server_timings.clear()
        awaited = inspect.iscoroutinefunction(self._call)
        times: list[float] = []
        end = time.perf_counter() + seconds
        while not times or (len(times) < most and time.perf_counter() < end):
            y = None
            if pause:
                time.sleep(pause)
            start = time.perf_counter()
            y = await self._call() if awaited else self._call()
            times.append((time.perf_counter() - start) * 1000)
        check(self._op, self._x, y)
        return {"ms": times, "server": calls.server_timings}

    async def finish(self) -> None:
        if self._calls:
            self._calls.close()
        self._calls, self._call, self._x = None, None, np.empty(0)


def check(op: str, x: np.ndarray, y: Any) -> None:
    assert (y.dtype, y.shape) == (x.dtype, x.shape), "the result has the wrong dtype or shape"
    for start in range(0, len(x), 2**18):
        given, got = x[start : start + 2**18], y[start : start + 2**18]
        if op == "identity":
            assert np.array_equal(got, given), "the result is not the input"
        else:
            assert (abs(got - 1 / (1 + np.exp(-given.astype(np.float64)))) <= 1e-6).all(), "the result is not sigmoid"


async def _serve(name: str, address: str) -> None:
    worker = _Worker(name, address)
    try:
        for line in sys.stdin:
            action, arguments = json.loads(line)
            print(json.dumps(await getattr(worker, action)(**arguments)), flush=True)
    finally:
        await worker.finish()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
