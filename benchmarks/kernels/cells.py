"""A cell is one graph on inputs of one shape. It is plain data, which farop and every peer run in their own way."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from farop.protocol.dtypes import ITEMSIZE

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

Node = dict[str, Any]
Operators = Mapping[str, Callable[..., Any]]


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    fill: str = "normal"
    """normal, positive or sparse for values; uniform, zipf, sorted, equal or unique for indices."""
    below: int = 0
    """For indices, the size of the axis that they select along."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * ITEMSIZE[self.dtype]


@dataclass(frozen=True)
class Cell:
    name: str
    """family/what/dtype/size."""
    inputs: dict[str, Tensor]
    nodes: list[Node]
    """In the order to run them. The last is the output."""
    bound: Literal["memory", "latency", "compute"] = "memory"
    """latency is for random access to rows under 128 bytes."""
    read_bytes: int | None = None
    """The input bytes that any kernel has to read, if not all of them."""
    near_ties: float = 0.0
    """The share of integer outputs that rounding may decide the other way."""
    compiled: bool = False
    """torch.compile runs it too."""
    in_torch: str | None = None
    """The name of the way a torch user would write it, where that is faster than node by node."""

    @property
    def family(self) -> str:
        return self.name.partition("/")[0]

    @property
    def operators(self) -> set[str]:
        return {node["op"] for node in self.nodes}

    @property
    def in_place(self) -> bool:
        return bool(self.nodes[-1]["params"].get("in_place"))

    def run_with(self, operators: Operators, inputs: Mapping[str, Any]) -> Any:
        values = dict(inputs)
        for node in self.nodes:
            operands = {key: values[at] if isinstance(at, str) else at for key, at in node["inputs"].items()}
            values[node["name"]] = operators[node["op"]](**operands, **node["params"])
        return values[self.nodes[-1]["name"]]

    def tolerance(self) -> float:
        """The error allowed, as a share of an element's magnitude plus a typical one."""
        dtypes = {tensor.dtype for tensor in self.inputs.values()} | {node["params"].get("to") for node in self.nodes}
        return 3e-2 if "bfloat16" in dtypes else 4e-3 if "float16" in dtypes else 1e-4


def node(name: str, op: str, inputs: Mapping[str, str | float], /, **params: Any) -> Node:
    return {"name": name, "op": op, "inputs": dict(inputs), "params": params}


def single(name: str, op: str, inputs: dict[str, Tensor], params: Mapping[str, Any] = {}, **traits: Any) -> Cell:
    return Cell(name, inputs, [node("out", op, {operand: operand for operand in inputs}, **params)], **traits)


Step = str | tuple[str, Any]


def chain(name: str, inputs: dict[str, Tensor], steps: list[Step], **traits: Any) -> Cell:
    """Each step takes the one before, starting from x. Its second half is its parameters, or its other operand."""
    nodes, previous = [], "x"
    for number, step in enumerate(steps):
        op, extra = (step, {}) if isinstance(step, str) else step
        if isinstance(extra, dict):
            nodes.append(node(f"n{number}", op, {"x": previous}, **extra))
        else:
            nodes.append(node(f"n{number}", op, {"x1": previous, "x2": extra}))
        previous = f"n{number}"
    return Cell(name, inputs, nodes, **traits)


class Sizes:
    """Turns the grid's patterns into shapes, for a kind of device. With a seed, every free size is drawn afresh."""

    def __init__(self, gpu: bool, seed: int | None = None) -> None:
        self.gpu = gpu
        self._random = None if seed is None else random.Random(seed)
        on_gpu = {"tiny": 4 * KIB, "small": 256 * KIB, "medium": 16 * MIB, "large": 256 * MIB, "huge": 2 * GIB}
        self._budgets = on_gpu if gpu else on_gpu | {"medium": 2 * MIB, "large": 16 * MIB, "huge": 64 * MIB}

    def __call__(self, size: int, on_cpu: int | None = None, multiple: int = 1) -> int:
        """A free size, which a seed moves by up to a factor of 1.4."""
        size = size if self.gpu or on_cpu is None else on_cpu
        if self._random is None:
            return size
        return multiple * max(1, round(size * 1.4 ** self._random.uniform(-1, 1) / multiple))

    def fit(
        self, dtype: str, pattern: tuple[int, ...], size: str = "large", fill: str = "normal", multiple: int = 1
    ) -> Tensor:
        """A tensor whose axis of -1 is just long enough to make it of that size."""
        budget = self._budgets[size] * (self._random.uniform(1, 1.3) if self._random else 1)
        length = multiple * math.ceil(budget / ITEMSIZE[dtype] / -math.prod(pattern) / multiple)
        return Tensor(dtype, tuple(length if n == -1 else n for n in pattern), fill)
