"""The bench for a GPU: torch makes the inputs, is the first peer, and in float64 gives the answers to check by."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from benchmarks.kernels import bench
from benchmarks.kernels.cells import MIB, Cell, Tensor
from benchmarks.kernels.peers import in_torch
from farop_service.plan import Spec

if TYPE_CHECKING:
    from benchmarks.kernels.subject import Subject
    from farop_service.runtime import Buffer

_DELAY_CYCLES = 1_200_000
_CHUNK = 64 * MIB


class TorchBench:
    def __init__(self) -> None:
        self._cuda = torch.cuda.is_available()
        self._staging = torch.empty(_CHUNK, dtype=torch.uint8, pin_memory=self._cuda)
        self._device = "cuda" if self._cuda else "cpu"
        self.versions = {"torch": str(torch.__version__)}
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        torch.utils.deterministic.fill_uninitialized_memory = False

    def make(self, tensor: Tensor) -> torch.Tensor:
        """A flat array."""
        size, dtype, device = tensor.size, getattr(torch, tensor.dtype), self._device
        if tensor.fill == "unique":
            return torch.randperm(tensor.below, device=device)[:size].clone()
        if tensor.fill == "zipf":
            ranks = bench.zipf(torch.rand(size, dtype=torch.float64, device=device), tensor.below).long()
            return torch.randperm(tensor.below, device=device)[ranks]
        if tensor.fill == "equal":
            return torch.full((size,), tensor.below // 2, device=device)
        if tensor.below:
            indices = torch.randint(tensor.below, (size,), device=device)
            return indices.sort().values if tensor.fill == "sorted" else indices
        if tensor.dtype == "bool":
            return torch.rand(size, device=device) < (0.001 if tensor.fill == "sparse" else 0.5)
        if not dtype.is_floating_point:
            return torch.randint(256 if tensor.dtype == "uint8" else 1 << 20, (size,), dtype=dtype, device=device)
        if tensor.fill == "positive":
            return torch.rand(size, dtype=dtype, device=device) + 0.5
        return torch.randn(size, dtype=dtype, device=device)

    def upload(self, subject: "Subject", array: torch.Tensor, buffer: "Buffer") -> None:
        for number, chunk in enumerate(array.view(torch.uint8).split(_CHUNK)):
            subject.write(buffer, number * _CHUNK, self._staging[: len(chunk)].copy_(chunk).numpy())

    def download(self, subject: "Subject", buffer: "Buffer", spec: Spec) -> torch.Tensor:
        raw = torch.empty(spec.nbytes, dtype=torch.uint8, device=self._device)
        for number, chunk in enumerate(raw.split(_CHUNK)):
            subject.read(buffer, number * _CHUNK, self._staging[: len(chunk)].numpy())
            chunk.copy_(self._staging[: len(chunk)])
        return raw.view(getattr(torch, spec.dtype.replace("uint64", "int64"))).reshape(spec.shape)

    def expected(self, cell: Cell, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        wide = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
        torch.backends.cudnn.enabled = False  # It would spend long on choosing among slow kernels.
        try:
            return in_torch.run(cell, wide)
        finally:
            torch.backends.cudnn.enabled = True

    def check(self, cell: Cell, got: torch.Tensor, want: torch.Tensor, slack: float = 1) -> None:
        if want.is_floating_point():
            bench.check(cell, got.double(), want.double(), False, slack)
        else:
            bench.check(cell, got, want, True, slack)

    def peers(self, cell: Cell, inputs: dict[str, torch.Tensor]) -> dict[str, Callable[[], Any]]:
        inputs = in_torch.laid_out(cell, inputs)

        def eager() -> torch.Tensor:
            return in_torch.run(cell, inputs)

        def deterministic() -> torch.Tensor:
            # The public switch does this too, after seconds spent on importing the compiler.
            torch._C._set_deterministic_algorithms(True)
            try:
                return eager()
            finally:
                torch._C._set_deterministic_algorithms(False)

        sums = any(node["params"].get("function") == "add" for node in cell.nodes)
        return {"torch": eager, "deterministic": deterministic} if sums else {"torch": eager}

    def release(self) -> None:
        torch.cuda.empty_cache()

    def copier(self, nbytes: int) -> Callable[[], Any]:
        source, target = torch.empty(2, nbytes + -nbytes % 512, dtype=torch.uint8, device=self._device)
        source.view(torch.int64).random_()
        return lambda: target.copy_(source)

    def milliseconds(self, work: Callable[[], Any]) -> float:
        """The GPU is first kept busy, so that it does not wait for the host between launches."""
        if not self._cuda:
            began = time.perf_counter()
            work()
            return 1e3 * (time.perf_counter() - began)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(_DELAY_CYCLES)
        start.record()
        work()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)
