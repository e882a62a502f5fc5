"""Plain data that the planner hands to the runtime: buffers and launches, and the device they are planned for."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from farop.protocol import dtypes

Shape = tuple[int, ...]

BUFFER_ALIGNMENT = 128
"""Kernels load whole vectors, so every buffer that a launch is given must start on a multiple of this."""

CHECK_RECORD = struct.Struct("<I4xqq")
"""What a kernel writes when it meets a bad index: a non-zero flag, the index's flat position, and its value."""


@dataclass(frozen=True)
class Target:
    """All that planning knows of a device. Equal targets get equal plans."""

    gpu: bool
    """Choose the kernels that suit many small work-items, rather than a few long loops."""
    ptx: int = 0
    """NVIDIA's compute capability, as 90 for 9.0, if inline PTX may be used; else 0."""
    compute_units: int = 1
    max_group_size: int = 256
    local_bytes: int = 32 * 1024
    max_parameter_bytes: int = 1024
    max_buffer_bytes: int = 1 << 62
    float64: bool = True
    tuned_from: int = 1 << 15
    """Work on fewer elements than this takes generic kernels, which suit any shape and so rarely need compiling."""


class Spec(NamedTuple):
    """A tensor without its data."""

    dtype: str
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * dtypes.ITEMSIZE[self.dtype]


@dataclass(frozen=True)
class Launch:
    """One kernel launch. Its arguments are `buffers`, then `scalars`."""

    source: str
    """A whole OpenCL C program, and so the key of the program cache."""
    entry: str
    global_size: Shape
    local_size: Shape
    buffers: tuple[int, ...]
    """Positions in `Plan.buffers`."""
    scalars: tuple[bytes, ...]
    nodes: tuple[str, ...]
    """The graph's nodes that it computes."""


@dataclass(frozen=True)
class IndexCheck:
    """A bounds check that kernels make on an index tensor, and how to word its failure."""

    path: str
    label: str
    shape: Shape
    """That of the index tensor."""
    axes: tuple[int, ...]
    """The axis that each component of an index tuple selects along; one entry if indices are not tuples."""
    sizes: Shape
    unsigned: bool

    def message(self, position: int, value: int) -> str:
        component = position % len(self.axes)
        where = ", ".join(str(position // math.prod(self.shape[d + 1 :]) % n) for d, n in enumerate(self.shape))
        return (
            f"{self.label}: indices[{where}] is {value % 2**64 if self.unsigned else value}, "
            f"out of range for axis {self.axes[component]} of size {self.sizes[component]}"
        )


@dataclass(frozen=True)
class Plan:
    """Everything needed to run a graph, in order, on one in-order queue."""

    buffers: tuple[int, ...]
    """The size in bytes of each buffer, which may be 0. Kernels write all of every output, and assume no contents."""
    inputs: Mapping[str, int]
    """The buffer of each input that is read. Inputs that no live node uses are left out."""
    outputs: Mapping[str, tuple[int, Spec]]
    """Each output has a buffer of its own, but for an in-place update."""
    launches: tuple[Launch, ...]
    checks: tuple[IndexCheck, ...] = ()
    status: int | None = None
    """With checks: a buffer of one CHECK_RECORD for each, to zero before the launches and to read after them."""
    updates: str | None = None
    """The resident input that is updated in place, and whose buffer is the output's. A failed check leaves it whole."""
    peak_bytes: int = 0
    work: int = 0
    """Roughly the number of scalar operations."""

    def failed_check(self, status: bytes | memoryview) -> tuple[str, str] | None:
        """The path and message of the first check that failed, given the bytes of the status buffer."""
        for number, check in enumerate(self.checks):
            failed, position, value = CHECK_RECORD.unpack_from(status, number * CHECK_RECORD.size)
            if failed:
                return check.path, check.message(position, value)
        return None
