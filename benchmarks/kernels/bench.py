"""What the benches of both kinds of device share: inputs, the check of a result, and the repeats."""

import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.kernels.cells import Cell, Tensor

REPEATS = 7
ENOUGH_MS = 30
TOO_SLOW_MS = 400
PEER_SLACK = 10
"""Peers sum in their inputs' precision, or in any order, so they are allowed this many times farop's error."""


class Wrong(Exception):
    """A result failed its check."""


def median_ms(once: Callable[[], float]) -> float:
    """Of several runs, but fewer for a slow one. The caller has run it before, to check it."""
    times = [once()]
    while len(times) < REPEATS and sum(times) < (ENOUGH_MS if len(times) >= 3 else TOO_SLOW_MS):
        times.append(once())
    return statistics.median(times)


def check(cell: Cell, got: Any, want: Any, exact: bool, slack: float = 1) -> None:
    """Takes NumPy's arrays or torch's, floats as float64. The comparisons are such that a NaN fails."""
    if tuple(got.shape) != tuple(want.shape):
        raise Wrong(f"shape {list(got.shape)}, want {list(want.shape)}")
    if exact:
        right = got == want
    else:
        # A sum's error follows the size of its terms, not its own. With skewed indices, a few sums have most terms.
        typical = abs(want).max() if "scatter" in cell.operators else (want * want).mean() ** 0.5
        right = abs(got - want) <= slack * cell.tolerance() * (abs(want) + typical)
    wrong = ~right.reshape(-1)
    if (count := int(wrong.sum())) > slack * cell.near_ties * len(wrong):
        at = int((wrong * 1).argmax())
        pair = float(got.reshape(-1)[at]), float(want.reshape(-1)[at])
        raise Wrong(f"{count} of {len(wrong)} differ; element {at} is {pair[0]:.8g}, want {pair[1]:.8g}")


class Source(NamedTuple):
    """Where an input's values come from. Inputs of one source are prefixes of one array, made and uploaded once."""

    dtype: str
    fill: str
    position: int


def shared_sources(cell: Cell) -> dict[str, Source]:
    """Indices belong to their cell alone, as do the inputs of an update in place."""
    return {
        name: Source(tensor.dtype, tensor.fill, position)
        for position, (name, tensor) in enumerate(cell.inputs.items())
        if not tensor.below and not cell.in_place
    }


def longest_inputs(cells: list[Cell]) -> dict[Source, Tensor]:
    wanted = [(source, cell.inputs[name]) for cell in cells for name, source in shared_sources(cell).items()]
    return dict(sorted(wanted, key=lambda pair: pair[1].size))


def zipf(uniform: Any, slots: int) -> Any:
    """Ranks whose frequency falls as 1/rank, from uniform numbers."""
    return (slots + 1) ** uniform - 1


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:600]
