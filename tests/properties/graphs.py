"""Draws valid graphs. Each node is evaluated by the references as it is added, so no shape rule is repeated here."""

import math

import numpy as np

from tests import reference
from tests.properties import recipes

LENGTHS = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 12, 16, 17, 21, 31, 32, 33, 64, 100, 129, 257, 1000, 4099)
FAMILIES = {
    "elementwise": sorted(reference.elementwise.OPERATORS),
    "layout": sorted(reference.layout.OPERATORS),
    "reductions": sorted(reference.reductions.OPERATORS),
    "indexing": sorted(reference.indexing.OPERATORS),
    "images": sorted(reference.images.OPERATORS),
}


class Drawing:
    """A graph under construction. `random` is a random.Random; tensors have about `most` elements at most."""

    def __init__(self, random, most):
        self.random = random
        self.most = most
        self.inputs = {}
        self.nodes = []
        self.values = {}

    def chance(self, probability):
        return self.random.random() < probability

    def length(self, most):
        return self.random.choice([length for length in LENGTHS if length <= max(most, 1)])

    def shape(self, rank, empty=0.0):
        sizes = []
        for left in range(rank, 0, -1):
            sizes.append(self.length(self.most // math.prod(sizes) // 2 ** (left - 1)))
        if sizes and self.chance(empty):
            sizes[0] = 0
        self.random.shuffle(sizes)
        return tuple(sizes)

    def given(self, array):
        name = f"in{len(self.inputs)}"
        self.inputs[name] = self.values[name] = array
        return name

    def fresh(self, dtype, shape, kind="any"):
        return self.given(np.asarray(self._sample(np.dtype(dtype), shape, kind)))

    def tensor(self, dtype, shape, kind="any"):
        """A value of the graph that fits, or a new input."""
        fits = [name for name, x in self.values.items() if (x.dtype, x.shape) == (dtype, tuple(shape))]
        shared = self.nodes and fits and self.chance(0.7)
        return self.random.choice(fits) if shared else self.fresh(dtype, shape, kind)

    def numpy_random(self):
        return np.random.default_rng(self.random.randrange(2**32))

    def _sample(self, dtype, shape, kind):
        """`kind` is any, finite, or factors (whose product stays in range)."""
        rng = self.numpy_random()
        if dtype.name == "bool":
            return rng.random(shape) < self.random.choice([0.02, 0.5, 0.98])
        if not reference.is_float(dtype):
            limits = np.iinfo(dtype)
            low, high = (limits.min, limits.max) if self.chance(0.5) else (max(limits.min, -4), 4)
            return rng.integers(low, high, shape, dtype, endpoint=True)
        if kind == "factors":
            return reference.rounded(rng.choice([-1, 1], shape) * np.exp(rng.normal(0, 0.03, shape)), dtype)
        x = np.asarray(rng.normal(0, 3, shape))
        if self.chance(0.25):
            x = np.asarray(np.round(2 * x) / 2)  # Ties, zeros of both signs, and halves to round.
        if kind == "any" and x.size and self.chance(0.3):
            x.flat[rng.integers(0, x.size, 3)] = rng.choice([np.nan, np.inf, -np.inf, -0.0, 1e-40, 1e-6], 3)
        return reference.rounded(x, dtype)

    def add(self, op, x):
        """Appends a node that applies `op` to the value named `x`, and returns it."""
        inputs, params = recipes.RECIPES[op](self, x)
        node = {"name": f"n{len(self.nodes)}", "op": op, "inputs": inputs, "params": params}
        self.values[node["name"]] = reference.run(op, self.operands(node), **params)
        self.nodes.append(node)
        return node

    def operands(self, node):
        return {key: self.values[at] if isinstance(at, str) else at for key, at in node["inputs"].items()}


def call(random, op, most):
    """The inputs and parameters of a valid call of one operator."""
    drawing = Drawing(random, most)
    dtype = random.choice(recipes.dtypes_for(op))
    rank = 4 if op in recipes.ON_IMAGES else random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 7])
    shape = drawing.shape(rank, empty=0.08)
    if op == "batch_to_space":
        shape = (shape[0] * random.choice([2, 4, 6]), *shape[1:])
    if op == "depth_to_space":
        shape = (shape[0], shape[1] * random.choice([4, 9]), shape[2], shape[3] * random.choice([1, 4]))
    if op == "space_to_depth":
        shape = (shape[0], *(2 * size for size in shape[1:]))
    if not recipes.suits(op, np.broadcast_to(np.zeros((), dtype), shape)):
        shape = drawing.shape(max(rank, 1))
    node = drawing.add(op, drawing.fresh(dtype, shape, "factors" if op == "prod" else "any"))
    return drawing.operands(node), node["params"]


def graph(random, count, most):
    """Inputs, nodes in any order, and outputs. Values are shared, and some nodes may be dead."""
    drawing = Drawing(random, most)
    dtype = random.choice(["float32", "float32", "float16", "float16", "bfloat16", "int32", "uint8"])
    names = [drawing.fresh(dtype, drawing.shape(random.choice([2, 3, 4, 4, 4])))]
    while len(drawing.nodes) < count:
        usable = [name for name in names if drawing.values[name].size <= 4 * most]
        lively = [name for name in usable if drawing.values[name].size > 8 and drawing.values[name].dtype != bool]
        x = (lively or usable)[-1] if drawing.chance(0.7) else random.choice(usable)
        (family,) = random.choices(list(FAMILIES), [7, 5, 3, 2, 3])
        if ops := [op for op in FAMILIES[family] if recipes.suits(op, drawing.values[x])]:
            names.append(drawing.add(random.choice(ops), x)["name"])
    read = {at for node in drawing.nodes for at in node["inputs"].values() if isinstance(at, str)}
    outputs = [name for name in names[1:-1] if drawing.chance(0.1 if name in read else 0.8)]
    return drawing.inputs, random.sample(drawing.nodes, count), [*outputs, names[-1]]
