"""The cases that specify sigmoid, cast, argmax, argmin, scatter and batch_to_space.

Shapes, value ranges and tolerances are those of the tests of Arm Compute Library
(https://github.com/ARM-software/ComputeLibrary; Copyright Arm Limited, MIT licence), in NumPy's axis order.
"""

from itertools import product

FLOATS = ("float16", "float32")
SHAPES = [(11, 3), (16, 1), (7, 13, 27), (2, 17, 7, 7), (4, 2, 13, 33), (5, 3, 11, 11)]
RANK_5 = [(3, 4, 7, 5, 5), (2, 13, 4, 5, 5), (2, 5, 3, 5, 5)]

# shape, dtype, fused with a second sigmoid
SIGMOID = [*product(SHAPES + RANK_5, FLOATS, [False]), *product(SHAPES, FLOATS, [True])]

# shape, (dtype, to, largest magnitude)
CAST = list(product(SHAPES, [("float16", "float32", 100), ("float32", "float16", 1000)]))

# shape, dtype
ARGMAX_SHAPES = list(product([(11, 11), (7, 13, 27), (2, 17, 27, 31), (4, 2, 13, 27), (5, 3, 11, 11)], FLOATS))

# op, shape, dtype, axis
POSITIONS = list(
    product(
        ("argmin", "argmax"),
        [(3, 1, 7, 2), (3, 21, 64, 128), (2, 2, 2, 2560), (2, 13, 123, 517)],
        ("int32", *FLOATS),
        range(4),
    )
)

# The shapes of data and of indices, and the largest index.
_VECTORS = [((6,), (6, 1), 2), ((10,), (2, 1), 2)]
_SLICES = [((5, 6), (2, 1), 2), ((4, 3, 9), (2, 1), 4), ((4, 2, 3, 17), (7, 1), 3)]
_TUPLES = [
    ((2, 5, 6), (4, 2), 3),
    ((2, 3, 3, 17), (2, 2), 4),
    ((4, 2, 3, 3, 11), (4, 2), 4),
    ((4, 2, 3, 3, 4, 5), (5, 2), 4),
    ((2, 2, 3, 4), (2, 3), 3),
    ((2, 2, 3, 4, 17), (4, 3), 4),
    ((2, 2, 3, 5, 4, 10), (3, 3), 5),
    ((2, 2, 3, 4, 35), (4, 4), 4),
    ((2, 2, 3, 5, 4, 10), (3, 4), 5),
    ((2, 2, 3, 5, 4, 10), (3, 5), 5),
]
_BATCHED = [
    ((5, 6), (2, 2, 1), 2),
    ((2, 2, 4, 5, 5), (2, 6, 3), 5),
    ((5, 6), (2, 2, 2, 1), 2),
    ((2, 2, 4, 5, 5), (2, 6, 3, 3), 5),
    ((2, 2, 4, 5, 5), (2, 3, 2, 6, 4), 5),
    ((2, 2, 4, 5, 5), (2, 2, 3, 4, 3, 4), 5),
]
_SCALARS = [((5, 6), (6, 2), 2), ((5, 6), (6, 6, 2), 2), ((5, 6, 3, 3), (6, 6, 4), 4)]
_MIXED = [_VECTORS[1], _SLICES[1], _SCALARS[1], _TUPLES[7], _TUPLES[2], ((2, 5, 6), (2, 2, 2), 3)]
_FUNCTIONS = ("update", "add", "sub", "min", "max")

# shapes, dtype, function, modes
SCATTER = [
    *product(_VECTORS + _SLICES, ["float32"], _FUNCTIONS, ["padded"]),
    *product(_VECTORS, ["float32"], ["add"], ["padded from_zeros"]),
    *product(_TUPLES, ["float32"], _FUNCTIONS[:2], ["padded", "padded in_place"]),
    *product(_BATCHED, ["float32"], _FUNCTIONS[:2], ["padded"]),
    *product(_SCALARS, ["float32"], _FUNCTIONS[:2], [""]),
    *product(_MIXED, ["float16", "int32", "int16", "int8", "uint32", "uint16", "uint8"], _FUNCTIONS, [""]),
]

# The NCHW shape of x, the block, the crops, and the NCHW shape of the result.
_WHOLE = ((0, 0), (0, 0))
_BLOCK_AS_INPUT = [
    ((4, 1, 1, 1), (2, 2), _WHOLE, (1, 1, 2, 2)),
    ((4, 1, 1, 3), (2, 2), _WHOLE, (1, 1, 2, 6)),
    ((4, 2, 2, 1), (2, 2), _WHOLE, (1, 2, 4, 2)),
    ((8, 1, 3, 1), (2, 2), _WHOLE, (2, 1, 6, 2)),
    ((4, 1, 4, 3), (2, 2), _WHOLE, (1, 1, 8, 6)),
    ((8, 1, 1, 1), (2, 4), _WHOLE, (1, 1, 2, 4)),
    ((8, 1, 1, 3), (4, 2), _WHOLE, (1, 1, 4, 6)),
    ((4, 2, 32, 64), (2, 2), _WHOLE, (1, 2, 64, 128)),
    ((16, 2, 16, 128), (4, 4), _WHOLE, (1, 2, 64, 512)),
    ((8, 2, 8, 16), (2, 4), _WHOLE, (1, 2, 16, 64)),
    ((8, 2, 16, 8), (4, 2), _WHOLE, (1, 2, 64, 16)),
]
_BLOCK_AS_PARAMETER = [
    ((4, 1, 1, 1), (1, 1), _WHOLE, (4, 1, 1, 1)),
    ((3, 4, 2, 8), (1, 1), _WHOLE, (3, 4, 2, 8)),
    ((4, 1, 2, 3), (2, 2), _WHOLE, (1, 1, 4, 6)),
    ((9, 2, 3, 1), (3, 3), _WHOLE, (1, 2, 9, 3)),
    ((4, 7, 7, 5), (1, 2), _WHOLE, (2, 7, 7, 10)),
    ((8, 1, 3, 3), (2, 1), _WHOLE, (4, 1, 6, 3)),
    ((6, 2, 2, 5), (2, 3), _WHOLE, (1, 2, 4, 15)),
    ((8, 2, 3, 5), (2, 2), ((2, 1), (1, 1)), (2, 2, 3, 8)),
    ((20, 1, 1, 1), (5, 4), ((0, 2), (2, 1)), (1, 1, 3, 1)),
    ((8, 1, 1, 3), (4, 2), ((2, 1), (0, 0)), (1, 1, 1, 6)),
    ((4, 2, 32, 64), (2, 2), _WHOLE, (1, 2, 64, 128)),
    ((18, 2, 16, 128), (3, 3), _WHOLE, (2, 2, 48, 384)),
    ((8, 2, 8, 16), (1, 4), _WHOLE, (2, 2, 8, 64)),
    ((8, 2, 16, 8), (4, 2), _WHOLE, (1, 2, 64, 16)),
]

# shapes, dtype, layout, the block is an input
BATCH_TO_SPACE = [
    *product(_BLOCK_AS_INPUT, FLOATS, ("nchw", "nhwc"), [True]),
    *product(_BLOCK_AS_PARAMETER, FLOATS, ("nchw", "nhwc"), [False]),
]
