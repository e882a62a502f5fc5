"""NumPy's basic indexing, as one slice and one reshape."""

import operator
from typing import Any

import numpy as np


def basic(shape: tuple[int, ...], key: tuple[Any, ...]) -> tuple[dict[str, list[Any]] | None, list[int] | None]:
    """The parameters of the slice and the shape after it. Each is None if that step would change nothing."""
    used = sum(item is not None and item is not Ellipsis for item in key)
    ellipses = [position for position, item in enumerate(key) if item is Ellipsis]
    if used > len(shape):
        raise IndexError(f"{used} indices for a tensor of rank {len(shape)}")
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    gap = ellipses[0] if ellipses else len(key)
    items = [*key[:gap], *[slice(None)] * (len(shape) - used), *key[gap + 1 :]]

    cuts: dict[str, list[Any]] = {"starts": [], "ends": [], "axes": [], "steps": []}
    sliced: list[int] = []
    final: list[int] = []
    for item in items:
        if item is None:
            final.append(1)
            continue
        axis = len(sliced)
        whole = range(shape[axis])
        taken = whole[item] if isinstance(item, slice) else _single(item, axis, shape[axis])
        sliced.append(len(taken))
        if isinstance(item, slice):
            final.append(len(taken))
        if taken != whole:
            start, stop, step = (taken.start, taken.stop, taken.step) if taken else (0, 0, 1)
            for name, value in zip(cuts, (start, stop if stop >= 0 else None, axis, step), strict=True):
                cuts[name].append(value)
    return cuts if cuts["axes"] else None, final if final != sliced else None


def _single(item: Any, axis: int, size: int) -> range:
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise IndexError(
            f"a {type(item).__name__} cannot be used here: an index is integers, slices, None and ..., "
            "or one array of integers by itself; gather and where do the rest"
        )
    index = operator.index(item)
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for axis {axis}, of size {size}")
    return range(index % size, index % size + 1)
