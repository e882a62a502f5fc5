"""The speeds that farop sets out to reach, and whether raw results reach them."""

import re
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.kernels.cells import MIB

Row = dict[str, Any]


def best_peer(row: Row) -> str | None:
    peers = {name: ms for name, ms in row["ms"].items() if name not in ("farop", "copy")}
    return min(peers, key=peers.__getitem__, default=None)


def speedup(row: Row, over: str | None = "best") -> float | None:
    """How many times as fast as a peer farop is: 0 if it failed, and None if that peer has no time."""
    if "farop" not in row["ms"]:
        return 0.0
    peer = best_peer(row) if over == "best" else over
    return row["ms"][peer] / row["ms"]["farop"] if peer in row["ms"] else None


def geometric_mean(ratios: list[float]) -> float:
    """Of the cells that did not fail."""
    return statistics.geometric_mean(filter(None, ratios)) if any(ratios) else 0.0


def named(pattern: str) -> Callable[[Row], bool]:
    return lambda row: bool(re.search(pattern, row["name"]))


def memory_bound(least_bytes: int) -> Callable[[Row], bool]:
    return lambda row: row["bound"] == "memory" and row.get("bytes", least_bytes) >= least_bytes


class Target(NamedTuple):
    cells: str
    chooses: Callable[[Row], bool]
    over: str
    ratio: float
    in_mean: bool = False
    """It holds for the geometric mean, rather than for each cell."""


_ALL_BUT_PRODUCTS = named("^(?!matmul/|conv/)")
_FIRST = named(r"^(elementwise/(sigmoid|cast)|layout/batch_to_space|argmax/argmax).*/float(16|32)/(large|huge)")
_CHAINS = named("^fused/chain.*large")

ON_GPU = [
    Target("memory-bound, 256 MiB or more", memory_bound(256 * MIB), "copy", 0.85),
    Target("memory-bound, 256 MiB or more", memory_bound(256 * MIB), "best", 0.95),
    Target("all but matmul and dense conv2d", _ALL_BUT_PRODUCTS, "torch", 2, in_mean=True),
    Target("all but matmul and dense conv2d", _ALL_BUT_PRODUCTS, "best", 1.3, in_mean=True),
    Target("scatter-add", named("^scatter/add"), "deterministic", 2, in_mean=True),
    Target("scatter-add", named("^scatter/add"), "deterministic", 1),
    Target("scatter-add, rows of 32 or more", named(r"^scatter/add.*rows-of-(3[2-9]|[4-9]\d|\d{3})/"), "torch", 1),
    Target("depthwise conv2d, pooling, resize", named("^(depthwise|pool|resize)/"), "best", 1),
    Target("float32 matmul", named("^matmul/(?!bias).*float32"), "torch", 0.85),
    Target("float32 conv2d", named("^conv/.*float32"), "torch", 0.7),
    Target("skinny matmul with bias and relu", named("^matmul/bias"), "torch", 1),
    Target("float16 and bfloat16 matmul", named("^matmul/.*float16"), "torch", 0.6),
    Target("large sigmoid, cast, batch_to_space, argmax", _FIRST, "copy", 0.85),
    Target("fused chains of 2 to 8", _CHAINS, "copy", 0.9),
    Target("fused chains of 2 to 8", _CHAINS, "compile", 0.98),
    Target("sigmoid > sigmoid > cast", named("^fused/sigmoid-sigmoid"), "torch", 3),
    Target("segmentation job", named("^jobs/segmentation"), "torch", 3),
    Target("graph layer job", named("^jobs/graph-layer"), "deterministic", 2),
]
ON_CPU = [
    Target("all", named(""), "numpy", 2, in_mean=True),
    Target("memory-bound, 1 MiB or more", memory_bound(MIB), "numpy", 0.95),
]


class Outcome(NamedTuple):
    target: Target
    ratios: dict[str, float]
    """By cell."""

    @property
    def mean(self) -> float:
        return geometric_mean(list(self.ratios.values()))

    @property
    def short(self) -> list[str]:
        """The cells under the target, worst first."""
        return sorted((name for name, ratio in self.ratios.items() if ratio < self.target.ratio), key=self.ratios.get)

    @property
    def met(self) -> bool:
        if self.target.in_mean:
            return self.mean >= self.target.ratio and all(self.ratios.values())
        return not self.short


def judge(results: dict[str, Any]) -> list[Outcome]:
    """An outcome for each target that the results have cells for."""
    outcomes = []
    for target in ON_GPU if results["device"]["type"] == "gpu" else ON_CPU:
        ratios = {row["name"]: speedup(row, target.over) for row in results["cells"] if target.chooses(row)}
        if measured := {name: ratio for name, ratio in ratios.items() if ratio is not None}:
            outcomes.append(Outcome(target, measured))
    return outcomes


def gaps(results: dict[str, Any]) -> dict[str, float]:
    """For each cell, its speed as a share of its hardest target; against the best peer if it has no target."""
    shares: dict[str, list[float]] = {}
    for outcome in judge(results):
        if not outcome.target.in_mean:
            for name, ratio in outcome.ratios.items():
                shares.setdefault(name, []).append(ratio / outcome.target.ratio)
    for row in results["cells"]:
        ratio = speedup(row)
        shares.setdefault(row["name"], [float("inf") if ratio is None else ratio])
    return {name: min(each) for name, each in shares.items()}


def large_bytes(results: dict[str, Any]) -> int:
    """The traffic from which a cell is compared with a copy."""
    return (256 if results["device"]["type"] == "gpu" else 16) * MIB
