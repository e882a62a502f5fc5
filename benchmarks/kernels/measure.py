"""Runs cells: plan, build, check, then time farop and its peers. A cell that fails is recorded, and the run goes on."""

import datetime
import importlib.metadata
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.kernels import bench, novelty
from benchmarks.kernels.cells import GIB, Cell, Tensor
from benchmarks.kernels.compiling_peers import CompilingPeers
from benchmarks.kernels.subject import Subject, build, plan_for
from farop_service.plan import Plan
from farop_service.runtime import Buffer

Row = dict[str, Any]
_KERNELS_PER_BUILDER = 8


def measure(
    subject: Subject, cells: list[Cell], peers: Sequence[str], seed: int | None = None, with_novelty: bool = False
) -> dict[str, Any]:
    """The raw results. `peers` has torch or numpy, and may add cupy and compile. An interrupt keeps what is done."""
    started = time.perf_counter()
    rows = {cell.name: _blank_row(cell) for cell in cells}
    compiling = CompilingPeers(list(peers), cells)
    plans = {}
    for cell in cells:
        try:
            plans[cell.name] = plan_for(cell, subject.runtime.target)
        except Exception as error:
            rows[cell.name]["errors"]["farop"] = bench.describe(error)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as builders:
        if subject.on_gpu:
            launches = list({launch.source: launch for plan in plans.values() for launch in plan.launches}.values())
            count = min(len(launches) // _KERNELS_PER_BUILDER, (os.cpu_count() or 2) // 2)
            for first in range(count):
                builders.submit(build, launches[first::count])
        variants = builders.submit(novelty.variants, subject.runtime.target, seed or 0) if with_novelty else None
        runner = _Runner(subject, _open_bench(peers), cells)
    compiling.wait()
    ready = time.perf_counter()
    results = {
        "date": datetime.date.today().isoformat(),
        "device": subject.runtime.info,
        "versions": runner.bench.versions,
        "peers": list(peers),
        "seed": seed,
        "interrupted": False,
    }
    try:
        for cell in cells:
            if cell.name in plans:
                runner.run(cell, plans[cell.name], rows[cell.name])
        if variants:
            results["novelty"] = novelty.measure(subject, variants)
        runner.release()
        for (peer, cell), outcome in compiling.measure():
            rows[cell.name]["errors" if isinstance(outcome, str) else "ms"][peer] = outcome
    except KeyboardInterrupt:
        results["interrupted"] = True
    if "cupy" in peers:
        results["versions"]["cupy"] = _installed_cupy()
    results["seconds"] = {"preparing": ready - started, "measuring": time.perf_counter() - ready}
    return results | {"cells": [row for row in rows.values() if "seconds" in row or row["errors"]]}


def _installed_cupy() -> str:
    """Its distribution is named after the version of CUDA."""
    return next((each.version for each in importlib.metadata.distributions() if each.name.startswith("cupy")), "none")


def _open_bench(peers: Sequence[str]) -> Any:
    if "numpy" in peers:
        from benchmarks.kernels.bench_numpy import NumpyBench

        return NumpyBench()
    from benchmarks.kernels.bench_torch import TorchBench

    return TorchBench()


def _blank_row(cell: Cell) -> Row:
    inputs = " ".join(f"{tensor.dtype}{list(tensor.shape)}".replace(" ", "") for tensor in cell.inputs.values())
    return {"name": cell.name, "inputs": inputs, "bound": cell.bound, "ms": {}, "errors": {}}


class _Runner:
    def __init__(self, subject: Subject, bench_: Any, cells: list[Cell]) -> None:
        self.subject = subject
        self.bench = bench_
        self._shared = {source: self._make(tensor) for source, tensor in bench.longest_inputs(cells).items()}

    def _make(self, tensor: Tensor) -> tuple[Any, Buffer]:
        array, buffer = self.bench.make(tensor), self.subject.runtime.pool.take(tensor.nbytes)
        self.bench.upload(self.subject, array, buffer)
        return array, buffer

    def release(self) -> None:
        """Each library keeps the memory that it has freed, and the others may need it."""
        self.bench.release()
        self.subject.runtime.release_idle_memory(0)

    def run(self, cell: Cell, plan: Plan, row: Row) -> None:
        started = time.perf_counter()
        ((output, spec),) = plan.outputs.values()
        read_bytes = cell.read_bytes or sum(tensor.nbytes for tensor in cell.inputs.values())
        row["bytes"] = 3 * cell.inputs["updates"].nbytes if cell.in_place else read_bytes + spec.nbytes
        row["kernels"] = [launch.entry for launch in plan.launches]

        def record(side: str, timing: Callable[[], float]) -> None:
            try:
                row["ms"][side] = timing()
            except Exception as error:
                row["errors"][side] = bench.describe(error)

        def farop() -> float:
            buffers = self.subject.buffers(plan, {name: buffer for name, (_, buffer) in made.items()})
            self.subject.milliseconds(plan, buffers)
            self.bench.check(cell, self.bench.download(self.subject, buffers[output], spec), want)
            return bench.median_ms(lambda: self.subject.milliseconds(plan, buffers))

        def peer(name: str) -> float:
            own = {key: 1 * x for key, x in inputs.items()} if cell.in_place else inputs
            work = self.bench.peers(cell, own)[name]
            self.bench.check(cell, work(), want, bench.PEER_SLACK)
            return bench.median_ms(lambda: self.bench.milliseconds(work))

        try:
            sources = bench.shared_sources(cell)
            made = {
                name: self._shared[sources[name]] if name in sources else self._make(tensor)
                for name, tensor in cell.inputs.items()
            }
            inputs = {name: made[name][0][: tensor.size].reshape(tensor.shape) for name, tensor in cell.inputs.items()}
            want = self.bench.expected(cell, inputs)
        except Exception as error:
            row["errors"]["farop"] = f"no answer to check by: {bench.describe(error)}"
            return
        record("farop", farop)
        for name in self.bench.peers(cell, inputs):
            record(name, lambda name=name: peer(name))
        copy = self.bench.copier(row["bytes"] // 2)
        record("copy", lambda: bench.median_ms(lambda: self.bench.milliseconds(copy)))
        row["seconds"] = round(time.perf_counter() - started, 2)
        if row["bytes"] > GIB:
            self.release()
