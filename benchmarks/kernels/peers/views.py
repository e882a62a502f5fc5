"""Layout operators as reshapes and transposes, which all three libraries spell nearly alike."""

from typing import Any

SAME_NAME = ("negative", "abs", "exp", "log", "sqrt", "tanh", "floor", "ceil", "round", "logical_not")
SAME_NAME_BINARY = ("add", "subtract", "multiply", "divide", "maximum", "minimum", "less", "less_equal", "greater")
SAME_NAME_BINARY += ("greater_equal", "not_equal", "logical_and", "logical_or", "logical_xor")


def permuted(x: Any, *axes: int) -> Any:
    return x.permute(axes) if hasattr(x, "permute") else x.transpose(axes)


def transpose(x: Any, axes: list[int] | None = None) -> Any:
    return permuted(x, *(axes or range(x.ndim - 1, -1, -1)))


def slice_(x: Any, starts: list[int], ends: list[int], axes: list[int], steps: list[int] | None = None) -> Any:
    index = [slice(None)] * x.ndim
    for position, axis in enumerate(axes):
        index[axis] = slice(starts[position], ends[position], steps[position] if steps else 1)
    return x[tuple(index)]


def batch_to_space(x: Any, block: list[int], crops: Any = ((0, 0), (0, 0)), layout: str = "nchw") -> Any:
    blocks = x.reshape(*block, -1, *x.shape[1:])
    if layout == "nhwc":
        _, height, width, channels = x.shape
        return permuted(blocks, 2, 3, 0, 4, 1, 5).reshape(-1, height * block[0], width * block[1], channels)
    channels, height, width = x.shape[1], x.shape[2] * block[0], x.shape[3] * block[1]
    (top, bottom), (left, right) = crops
    whole = permuted(blocks, 2, 3, 4, 0, 5, 1).reshape(-1, channels, height, width)
    return whole[:, :, top : height - bottom, left : width - right]


def padded_to_batch(x: Any, block: list[int]) -> Any:
    batch, channels, height, width = x.shape[0], x.shape[1], x.shape[2] // block[0], x.shape[3] // block[1]
    blocks = x.reshape(batch, channels, height, block[0], width, block[1])
    return permuted(blocks, 3, 5, 0, 1, 2, 4).reshape(-1, channels, height, width)


def depth_to_space(x: Any, blocksize: int, mode: str = "dcr", layout: str = "nchw") -> Any:
    b = blocksize
    if (mode, layout) == ("dcr", "nhwc"):
        n, h, w, _ = x.shape
        return permuted(x.reshape(n, h, w, b, b, -1), 0, 1, 3, 2, 4, 5).reshape(n, h * b, w * b, -1)
    n, _, h, w = x.shape
    return permuted(x.reshape(n, -1, b, b, h, w), 0, 1, 4, 2, 5, 3).reshape(n, -1, h * b, w * b)


def space_to_depth(x: Any, blocksize: int) -> Any:
    n, c, h, w = x.shape[0], x.shape[1], x.shape[2] // blocksize, x.shape[3] // blocksize
    return permuted(x.reshape(n, c, h, blocksize, w, blocksize), 0, 3, 5, 1, 2, 4).reshape(n, -1, h, w)


OPERATORS = {
    "transpose": transpose,
    "slice": slice_,
    "batch_to_space": batch_to_space,
    "depth_to_space": depth_to_space,
    "space_to_depth": space_to_depth,
}
