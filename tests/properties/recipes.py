"""For each operator, how to draw its other operands and its parameters, given a Drawing and the name of its input."""

import math

import numpy as np

from tests import reference
from tests.properties import image_recipes
from tests.reference import DTYPES, FLOATS, INTEGERS
from tests.reference.elementwise import COMPARISONS, LOGICAL, UNARY

ON_IMAGES = set(image_recipes.RECIPES)
ON_FLOATS = {"sigmoid", "exp", "log", "sqrt", "tanh", "erf", "gelu", "divide", "mean", "softmax", "log_softmax"}
ON_FLOATS |= {"layer_norm", "avg_pool2d", "conv2d"}
ON_NUMBERS = {"negative", "floor", "ceil", "round", "relu", "subtract", "power", "clip"}
ON_NUMBERS |= {"matmul", "max_pool2d"}
NEED_ELEMENTS = {"argmax", "argmin", "max", "min", "resize", "max_pool2d", "avg_pool2d", "conv2d"}
NEED_AN_AXIS = {"softmax", "log_softmax", "layer_norm", "concatenate", "slice", "scatter", "matmul"}


def dtypes_for(op):
    """With the floats that most people use more than once, to be drawn more often."""
    floats = (*FLOATS, "float32", "float32", "float16")
    return floats if op in ON_FLOATS else (*floats, *INTEGERS) if op in ON_NUMBERS else (*floats, *DTYPES)


def suits(op, x):
    return (
        x.dtype.name in dtypes_for(op)
        and (x.ndim == 4 or op not in ON_IMAGES)
        and (x.size > 0 or op not in NEED_ELEMENTS)
        and (x.ndim > 0 or op not in NEED_AN_AXIS)
    )


def _axis(d, rank):
    return d.random.randrange(-rank, rank)


def _beside(d, x, dtype=None, numbers=True, widens=True):
    """An operand that broadcasts with x."""
    like = d.values[x]
    if numbers and d.chance(0.2):
        return d.random.choice(
            [0, 1] if like.dtype == bool else [0.1, -1.5, 2, 3] if reference.is_float(like.dtype) else [0, 2, 3]
        )
    shape = like.shape
    if d.chance(0.5):
        grown = [3 if size == 1 and widens and d.chance(0.3) else size for size in shape]
        shape = [1 if d.chance(0.4) else size for size in grown][d.random.randint(0, len(shape)) // 2 :]
    return d.tensor(dtype or like.dtype, shape)


def _unary(d, x):
    return {"x": x}, {}


def _binary(d, x):
    return dict(zip(("x1", "x2"), d.random.sample([x, _beside(d, x)], 2), strict=True)), {}


def _where(d, x):
    return {"condition": _beside(d, x, np.dtype(bool), numbers=False), "x": x, "y": _beside(d, x)}, {}


def _clip(d, x):
    return {"x": x} | {limit: _beside(d, x) for limit in ("min", "max") if d.chance(0.7)}, {}


def _cast(d, x):
    return {"x": x}, {"to": d.random.choice(dtypes_for("cast")), "policy": d.random.choice(["wrap", "saturate"])}


def _reduction(d, x):
    rank = d.values[x].ndim
    several = [axis - rank * d.chance(0.3) for axis in d.random.sample(range(rank), d.random.randint(0, rank))]
    axis = d.random.choice([None, several, several, _axis(d, rank), _axis(d, rank)]) if rank else None
    return {"x": x}, {"axis": axis, "keepdims": d.chance(0.5)}


def _position(d, x):
    like = d.values[x]
    axis = _axis(d, like.ndim) if like.ndim and d.chance(0.85) else None
    last = (like.size if axis is None else like.shape[axis]) - 1
    dtype = d.random.choice([name for name in INTEGERS if np.iinfo(name).max >= last])
    return {"x": x}, {"axis": axis, "keepdims": d.chance(0.5), "select_last": d.chance(0.3), "dtype": dtype}


def _softmax(d, x):
    return {"x": x}, {"axis": _axis(d, d.values[x].ndim)}


def _layer_norm(d, x):
    like = d.values[x]
    axis = _axis(d, like.ndim)
    affine = {name: d.tensor(like.dtype, like.shape[axis:], "finite") for name in ("scale", "bias") if d.chance(0.6)}
    return {"x": x} | affine, {"axis": axis, "epsilon": d.random.choice([1e-5, 0.1])}


def _reshape(d, x):
    left, sizes = d.values[x].size, []
    for _ in range(d.random.choice([0, 1, 2, 3, 3])):
        sizes.append(d.random.choice([n for n in range(1, 40) if left % n == 0]))
        left //= sizes[-1]
    sizes.insert(d.random.randint(0, len(sizes)), d.random.choice([left, -1]))
    return {"x": x}, {"shape": sizes}


def _transpose(d, x):
    rank = d.values[x].ndim
    return {"x": x}, {"axes": d.random.sample(range(rank), rank) if d.chance(0.8) else None}


def _broadcast_to(d, x):
    shape = [d.random.choice([1, 2, 5]) if size == 1 else size for size in d.values[x].shape]
    return {"x": x}, {"shape": [3] * d.chance(0.5) + shape}


def _slice(d, x):
    shape = d.values[x].shape
    axes = d.random.sample(range(len(shape)), d.random.randint(1, min(len(shape), 3)))
    params = {"starts": [], "ends": [], "axes": axes, "steps": []}
    for axis in axes:
        step = d.random.choice([1, 1, 1, 2, 3, -1, -2])
        low = d.random.choice([None, 0, shape[axis] // 3, -shape[axis] - 5, -(shape[axis] // 2)])
        high = d.random.choice([None, shape[axis], shape[axis] + 5, shape[axis] - shape[axis] // 4, -1])
        for name, value in zip(
            ("starts", "ends", "steps"), (*(low, high)[:: 1 if step > 0 else -1], step), strict=True
        ):
            params[name].append(value)
    return {"x": x}, params


def _concatenate(d, x):
    like = d.values[x]
    axis = _axis(d, like.ndim)
    parts = [x]
    for _ in range(d.random.randint(0, 3)):
        shape = list(like.shape)
        shape[axis] = d.random.choice([0, 1, 3, shape[axis], shape[axis]])
        parts.append(d.tensor(like.dtype, shape))
    d.random.shuffle(parts)
    return {f"x{number}": part for number, part in enumerate(parts)}, {"axis": axis}


def _pad(d, x):
    like = d.values[x]
    padded = d.random.sample(range(like.ndim), min(like.ndim, 2))
    widths = [[d.random.choice([0, 1, 2, 5]) * (axis in padded) for _ in range(2)] for axis in range(like.ndim)]
    mode = (
        d.random.choice(["constant", "constant", "edge", "reflect", "symmetric", "wrap"]) if like.size else "constant"
    )
    fill = {"constant_values": 1} if mode == "constant" and d.chance(0.5) else {}
    return {"x": x}, {"pad_width": widths, "mode": mode} | fill


def _indices(d, shape, sizes, params):
    """Indices for axes of these sizes: negative ones, hot ones, and, where they are skipped, some out of range."""
    params["out_of_bounds"] = "skip" if d.chance(0.4) or not np.all(sizes) else "error"
    dtype = d.random.choice([name for name in INTEGERS if np.iinfo(name).max > np.max(sizes) + 2])
    reach = np.asarray(sizes) + 2 * (params["out_of_bounds"] == "skip")
    reach = np.minimum(reach, 2) if d.chance(0.25) else reach
    low = 0 if dtype.startswith("u") else -1 if params["out_of_bounds"] == "skip" else -reach
    return d.given(np.asarray(d.numpy_random().integers(low, reach, shape), dtype))


def _gather(d, x):
    like = d.values[x]
    params = {"axis": _axis(d, like.ndim) if like.ndim and d.chance(0.85) else None}
    size = like.size if params["axis"] is None else like.shape[params["axis"]]
    computed = [node["name"] for node in d.nodes if d.values[node["name"]].dtype.kind in "iu"]
    computed = [name for name in computed if d.values[name].size <= 2 * size and d.values[name].ndim <= 3]
    if computed and d.chance(0.5):
        return {"x": x, "indices": d.random.choice(computed)}, params | {"out_of_bounds": "skip"}
    shape = d.random.choice([(), (d.length(2 * size),), (d.length(size), 2)])
    return {"x": x, "indices": _indices(d, shape, size, params)}, params


def _scatter(d, x):
    """x is either the table or the updates."""
    like = d.values[x]
    functions = ["update", "min", "max"] + ["add", "add", "sub", "mul"] * (like.dtype != bool)
    params = {"function": d.random.choice(functions)}
    cut = d.random.randint(1, min(like.ndim, 3))
    if params["function"] != "mul" and d.chance(0.5):
        batch, sizes = like.shape[:cut], [d.length(20) for _ in range(d.random.randint(1, 2))]
        shape = [*sizes, *like.shape[cut:]]
        inputs = {"updates": x} | ({"data": d.tensor(like.dtype, shape)} if d.chance(0.5) else {})
        params |= {} if "data" in inputs else {"shape": shape}
    else:
        sizes, row = like.shape[:cut], like.shape[cut:]
        batch = d.random.choice([(), (0,), (3, 2), *[(d.length(d.most // max(math.prod(row), 1)),)] * 5])
        kind = "factors" if params["function"] == "mul" else "any"
        inputs = {"data": x, "updates": d.tensor(like.dtype, batch + row, kind)}
    return inputs | {"indices": _indices(d, (*batch, len(sizes)), sizes, params)}, params


def _matmul(d, x):
    like = d.values[x]
    on_left = d.chance(0.6)
    depth = like.shape[-1 if on_left or like.ndim == 1 else -2]
    free = d.length(min(2 * depth + 8, 4 * d.most // max(depth, 1)))
    batch = [1 if d.chance(0.4) else size for size in like.shape[:-2]] if d.chance(0.4) else []
    shape = [depth] if d.chance(0.15) else [*batch, depth, free] if on_left else [*batch, free, depth]
    other = d.tensor(like.dtype, shape)
    return ({"x1": x, "x2": other} if on_left else {"x1": other, "x2": x}), {}


RECIPES = {
    **dict.fromkeys([*UNARY, "logical_not"], _unary),
    **dict.fromkeys([*reference.elementwise.ARITHMETIC, "power", *COMPARISONS, *LOGICAL], _binary),
    **dict.fromkeys(["sum", "mean", "prod", "max", "min", "any", "all"], _reduction),
    **dict.fromkeys(["argmax", "argmin"], _position),
    **dict.fromkeys(["softmax", "log_softmax"], _softmax),
    "gelu": lambda d, x: ({"x": x}, {"approximate": d.random.choice(["none", "tanh"])}),
    "where": _where,
    "clip": _clip,
    "cast": _cast,
    "layer_norm": _layer_norm,
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast_to": _broadcast_to,
    "slice": _slice,
    "concatenate": _concatenate,
    "pad": _pad,
    "gather": _gather,
    "scatter": _scatter,
    "matmul": _matmul,
    **image_recipes.RECIPES,
}
