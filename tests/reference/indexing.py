"""gather and scatter. An index out of range raises IndexError, unless it is to be skipped."""

import math

import numpy as np

from tests.reference.numbers import rounded, widened

COMBINE = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def _resolved(indices, sizes, out_of_bounds):
    """The indices counted from the start, and which of them hit."""
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, np.uint64(2**63 - 1))
    indices = indices.astype(np.int64)
    if out_of_bounds == "error":
        indices = np.where(indices < 0, indices + sizes, indices)
    hits = (indices >= 0) & (indices < sizes)
    if out_of_bounds == "error" and not hits.all():
        raise IndexError(f"an index is out of range for sizes {sizes}")
    return indices, hits


def gather(x, indices, axis=None, out_of_bounds="error"):
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis %= x.ndim
    size = x.shape[axis]
    indices, hits = _resolved(np.asarray(indices), size, out_of_bounds)
    zeros = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    return np.take(np.concatenate([x, zeros], axis), np.where(hits, indices, size), axis)


def scatter(indices, updates, data=None, function="update", out_of_bounds="error", shape=None, in_place=False):
    if data is None:
        data = np.zeros(shape, updates.dtype)
    depth = indices.shape[-1]
    sizes, row = data.shape[:depth], data.shape[depth:]
    count = math.prod(indices.shape[:-1])
    tuples, hits = _resolved(indices.reshape(count, depth), np.array(sizes, np.int64), out_of_bounds)
    kept = hits.all(axis=1)
    slots = tuples[kept] @ np.array([math.prod(sizes[axis + 1 :]) for axis in range(depth)], np.int64)
    rows = updates.reshape(count, *row)[kept]
    table = data.reshape(math.prod(sizes), *row).copy()
    if function == "update":
        written, latest = np.unique(slots[::-1], return_index=True)
        table[written] = rows[::-1][latest]
        return table.reshape(data.shape)
    table = widened(table)
    COMBINE[function].at(table, slots, widened(rows))
    return rounded(table, data.dtype).reshape(data.shape)


OPERATORS = {"gather": gather, "scatter": scatter}
