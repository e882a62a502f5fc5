"""The bench for a CPU device: the peer is NumPy, and results are checked against the references of the tests."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.kernels import bench
from benchmarks.kernels.cells import Cell, Tensor
from benchmarks.kernels.peers import in_numpy
from benchmarks.kernels.subject import Subject
from farop_service.plan import Spec
from farop_service.runtime import Buffer
from tests import reference

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
# OpenBLAS's threads spin for a while after a product, and would take a core from farop, which is timed next.
_BLAS_SPIN_SECONDS = 0.2


class NumpyBench:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._operators = in_numpy.for_numpy()
        self.versions = {"numpy": np.__version__}
        # farop's buffers are pooled. Without this, NumPy alone would pay for fresh pages in every call.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

    def make(self, tensor: Tensor) -> Any:
        """A flat array."""
        random, size = self._random, tensor.size
        if tensor.fill == "unique":
            return random.permutation(tensor.below)[:size].copy()
        if tensor.fill == "zipf":
            return random.permutation(tensor.below)[bench.zipf(random.random(size), tensor.below).astype(int)]
        if tensor.fill == "equal":
            return np.full(size, tensor.below // 2)
        if tensor.below:
            indices = random.integers(0, tensor.below, size)
            return np.sort(indices) if tensor.fill == "sorted" else indices
        if tensor.dtype == "bool":
            return random.random(size, np.float32) < (0.001 if tensor.fill == "sparse" else 0.5)
        if not reference.is_float(tensor.dtype):
            return random.integers(0, 256 if tensor.dtype == "uint8" else 1 << 20, size, tensor.dtype)
        if tensor.fill == "positive":
            return (random.random(size, np.float32) + 0.5).astype(tensor.dtype)
        return random.standard_normal(size, np.float32).astype(tensor.dtype)

    def upload(self, subject: Subject, array: Any, buffer: Buffer) -> None:
        subject.write(buffer, 0, array.view(np.uint8))

    def download(self, subject: Subject, buffer: Buffer, spec: Spec) -> Any:
        raw = np.empty(spec.nbytes, np.uint8)
        subject.read(buffer, 0, raw)
        return raw.view(spec.dtype).reshape(spec.shape)

    def expected(self, cell: Cell, inputs: dict[str, Any]) -> Any:
        (want,) = reference.evaluate(inputs, cell.nodes, [cell.nodes[-1]["name"]]).values()
        if cell.operators & {"matmul", "conv2d"}:
            time.sleep(_BLAS_SPIN_SECONDS)
        return want

    def check(self, cell: Cell, got: Any, want: Any, slack: float = 1) -> None:
        if reference.is_float(want.dtype):
            bench.check(cell, got.astype(np.float64), want.astype(np.float64), False, slack)
        else:
            bench.check(cell, got, want, True, slack)

    def peers(self, cell: Cell, inputs: dict[str, Any]) -> dict[str, Callable[[], Any]]:
        if not cell.operators <= self._operators.keys():
            return {}
        return {"numpy": lambda: np.asarray(cell.run_with(self._operators, inputs), order="C")}

    def release(self) -> None:
        ctypes.CDLL(None).malloc_trim(0)

    def copier(self, nbytes: int) -> Callable[[], Any]:
        source, target = np.ones(nbytes, np.uint8), np.ones(nbytes, np.uint8)
        return lambda: np.copyto(target, source)

    def milliseconds(self, work: Callable[[], Any]) -> float:
        start = time.perf_counter()
        work()
        return 1e3 * (time.perf_counter() - start)
