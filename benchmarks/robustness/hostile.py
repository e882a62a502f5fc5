"""Values at the edges of what a request can say, and graphs made of them."""

import math
import random

import numpy as np

from farop_service import ops
from tests.reference import DTYPES, INTEGERS

SMALL = [0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33]
LARGE = [2**bits + step for bits in (8, 15, 16, 24, 30, 31, 32, 40, 55, 62, 63, 64) for step in (-1, 0, 1)]
REALS = [0.0, 0.5, 1.5, 1 / 3, -1.0, 1e-6, 1e6, 1e-45, 1e38, 1e308, math.inf, math.nan]
ODD = [None, True, "", "x", "\0", "é" * 100, "NaN", [], [[]], [None], {}, {"": {}}, [1] * 13, 10**400]

_CATALOGUE = [operator.describe() for operator in ops.OPERATORS.values()]
_WEIGHTS = [1 + 3 * min(len(op["params"]), 4) + 6 * (op["name"] in ("matmul", "concatenate")) for op in _CATALOGUE]
_LARGEST_REAL_SIZE = max(SMALL)


def integer(rng, low=-math.inf, high=math.inf):
    """Nearly always within the bounds, as a refusal exercises little."""
    for _ in range(8):
        number = rng.choice(SMALL if rng.random() < 0.7 else LARGE) * rng.choice((1, 1, -1))
        if low <= number < high:
            break
    return number


def mutated(document, rng):
    """A copy of some JSON with one part replaced, dropped or repeated."""
    if isinstance(document, dict | list) and document and rng.random() < 0.9:
        copy = document.copy()
        key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        if (choice := rng.random()) < 0.85:
            copy[key] = mutated(copy[key], rng)
        elif choice < 0.92:
            del copy[key]
        elif isinstance(copy, list):
            copy.append(copy[key])
        else:
            copy[rng.choice(["x", "y", "data", "offset", "id", "keep", "ttl", "parameters"])] = copy[key]
        return copy
    if isinstance(document, str) and rng.random() < 0.7:
        return rng.choice([*map(str, DTYPES), "a", "b", "c", "x", "y"])
    return integer(rng) if rng.random() < 0.7 else rng.choice(REALS + ODD)


def _drawn(schema, rng, length):
    """A value for a JSON schema. Lists tend to have `length` members."""
    if rng.random() < 0.01:
        return rng.choice(ODD)
    if "anyOf" in schema:
        return _drawn(rng.choice(schema["anyOf"]), rng, length)
    if choices := schema.get("enum") or schema.get("examples"):
        return rng.choice(choices)
    match schema.get("type"):
        case "integer":
            return integer(rng, schema.get("minimum", -math.inf), schema.get("exclusiveMaximum", math.inf))
        case "number":
            return rng.choice(REALS + SMALL)
        case "boolean":
            return rng.random() < 0.5
        case "array":
            count = max(schema.get("minItems", 0), min(length, schema.get("maxItems", length)))
            return [_drawn(item, rng, 2) for item in schema.get("prefixItems") or [schema["items"]] * count]
    return None


def _params(op, rng, rank):
    params = dict(op["example"].get("params", {}))
    for name, schema in op["params"].items():
        if name in ("axis", "axes") and rng.random() < 0.9:
            if rank and name == "axis" and rng.random() < 0.6:
                params[name] = rng.randrange(-rank, rank)
        elif rng.random() < (0.6 if name in params else 0.3) and name != "in_place":
            given = params.get(name)
            params[name] = _drawn(schema, rng, len(given) if isinstance(given, list) else rng.choice((1, rank)))
    return params


def _indices(rng, shape):
    dtype = np.iinfo(rng.choice(INTEGERS))
    wild = rng.random() < 0.6
    numbers = [integer(rng) if wild and rng.random() < 0.3 else rng.randrange(2) for _ in range(math.prod(shape))]
    return np.array([min(max(number, dtype.min), dtype.max) for number in numbers], dtype.dtype).reshape(shape)


def graph(seed):
    """Inputs and nodes, the last of which is `y`. A huge operand is a tiny input that a node broadcasts."""
    rng = random.Random(seed)
    dtype = rng.choice(["float32", "float32", "float16", rng.choice(DTYPES)])
    inputs, nodes, previous = {}, [], None
    for name in ["p", "q", "y"][-rng.choice((1, 1, 2, 3)) :]:
        (op,) = rng.choices(_CATALOGUE, _WEIGHTS)
        sizes, wiring, rank = {}, {}, None
        for operand, example in op["example"]["inputs"].items():
            if not isinstance(example, dict):
                wiring[operand] = rng.choice([example, integer(rng), rng.choice(REALS)])
                continue
            # Sizes that are equal in the example mostly stay equal, so that the operands still fit each other.
            shape = [
                sizes.setdefault(size, integer(rng, 0, 2**56) if rng.random() < 0.6 else size)
                if rng.random() < 0.9
                else integer(rng, 0, 2**56)
                for size in np.shape(example["data"])
            ]
            rank = len(shape) if rank is None else rank
            if previous and not wiring:
                wiring[operand] = previous
                continue
            key = wiring[operand] = f"{name}_{operand}"
            real = [size if 0 <= size <= _LARGEST_REAL_SIZE else 1 for size in shape]
            if operand == "indices":
                inputs[key] = _indices(rng, real)
            else:
                values = np.random.default_rng(rng.getrandbits(32)).integers(0, 5, real)
                inputs[key] = values.astype("bool" if example["dtype"] == "bool" else dtype)
            if real != shape:
                wiring[operand] += "_broadcast"
                nodes.append(node(wiring[operand], "broadcast_to", {"x": key}, {"shape": shape}))
        nodes.append(node(name, op["name"], wiring, _params(op, rng, rank)))
        previous = name
    return inputs, nodes


def node(name, op, inputs, params):
    return {"name": name, "op": op, "inputs": inputs, "params": params}
