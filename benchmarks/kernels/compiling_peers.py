"""CuPy and torch.compile spend seconds on each new kernel. They do so in many processes at once, and then those
processes time their cells one after another."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.kernels import bench
from benchmarks.kernels.cells import Cell

Job = tuple[str, Cell]
_PROCESSES = min(12, os.cpu_count() or 1)


class CompilingPeers:
    def __init__(self, peers: list[str], cells: list[Cell]) -> None:
        """Starts compiling."""
        compiled = [("compile", cell) for cell in cells if "compile" in peers and cell.compiled]
        in_cupy = [("cupy", cell) for cell in cells if "cupy" in peers and _suits_cupy(cell)]
        # Each library costs a process seconds to start, so a process has only one of them.
        each = max(1, _PROCESSES // 2 if compiled and in_cupy else _PROCESSES)
        self._shares = [jobs[first::each] for jobs in (compiled, in_cupy) for first in range(min(each, len(jobs)))]
        self._processes = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in self._shares]
        self._warming = [
            process.submit(_measure, share, timed=False)
            for process, share in zip(self._processes, self._shares, strict=True)
        ]

    def wait(self) -> None:
        for warming in self._warming:
            warming.exception()

    def measure(self) -> Iterator[tuple[Job, float | str]]:
        """Milliseconds for each peer and cell, or what went wrong."""
        for process, share in zip(self._processes, self._shares, strict=True):
            try:
                yield from zip(share, process.submit(_measure, share, timed=True).result(), strict=True)
            except Exception as error:
                yield from ((job, bench.describe(error)) for job in share)
            process.shutdown(wait=False)


def _suits_cupy(cell: Cell) -> bool:
    lacks = {"gelu", "resize", "max_pool2d", "avg_pool2d", "conv2d", "matmul"}
    dtypes = {tensor.dtype for tensor in cell.inputs.values()} | {node["params"].get("to") for node in cell.nodes}
    return not cell.operators & lacks and "bfloat16" not in dtypes


_compiled: dict[str, Callable[..., Any]] = {}


def _runner(peer: str, cell: Cell, inputs: dict[str, Any]) -> Callable[[], Any]:
    import torch

    from benchmarks.kernels.peers import in_numpy, in_torch

    if peer == "cupy":
        import cupy

        operators, arrays = in_numpy.for_cupy(), {name: cupy.from_dlpack(x) for name, x in inputs.items()}
        return lambda: cupy.asarray(cell.run_with(operators, arrays), order="C")
    if cell.name not in _compiled:
        import torch._dynamo

        torch._dynamo.config.recompile_limit = 64
        _compiled[cell.name] = torch.compile(lambda given: in_torch.run(cell, given), dynamic=False, fullgraph=True)
    return lambda: _compiled[cell.name](inputs)


def _measure(jobs: list[Job], timed: bool) -> list[float | str]:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    import torch

    from benchmarks.kernels.bench_torch import TorchBench

    torch_bench = TorchBench()

    def one(peer: str, cell: Cell) -> float:
        inputs = {name: torch_bench.make(tensor).reshape(tensor.shape) for name, tensor in cell.inputs.items()}
        work = _runner(peer, cell, inputs)
        if not timed:
            return torch_bench.milliseconds(work)
        want = torch_bench.expected(cell, inputs)
        got = work()
        if peer == "cupy":
            got = torch.from_dlpack(got.view("int64") if got.dtype == "uint64" else got)
        torch_bench.check(cell, got, want, bench.PEER_SLACK)
        return bench.median_ms(lambda: torch_bench.milliseconds(work))

    outcomes: list[float | str] = []
    for peer, cell in jobs:
        try:
            outcomes.append(one(peer, cell))
        except Exception as error:
            outcomes.append(bench.describe(error))
        if not timed or len(outcomes) == len(jobs):  # Other processes need the memory.
            torch_bench.release()
            if peer == "cupy":
                import cupy

                cupy.get_default_memory_pool().free_all_blocks()
    return outcomes
