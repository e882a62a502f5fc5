"""Operators that move elements without changing them."""

import functools

import numpy as np

from tests.reference.numbers import number_as


def in_either_layout(operator):
    """Gives an operator that is written for NCHW a `layout` parameter."""

    @functools.wraps(operator)
    def wrapped(x, layout="nchw", **rest):
        if layout == "nchw":
            return operator(x, **rest)
        return operator(x.transpose(0, 3, 1, 2), **rest).transpose(0, 2, 3, 1)

    return wrapped


def pair(value):
    return tuple(value) if isinstance(value, list | tuple) else (value, value)


def slice_(x, starts, ends, axes=None, steps=None):
    index = [slice(None)] * x.ndim
    for position, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis = position if axes is None else axes[position]
        index[axis] = slice(start, end, 1 if steps is None else steps[position])
    return x[tuple(index)]


def concatenate(axis=0, **parts):
    return np.concatenate([parts[f"x{number}"] for number in range(len(parts))], axis=axis)


def pad(x, pad_width, mode="constant", constant_values=0):
    if x.ndim == 0:
        return x
    if mode != "constant":
        return np.pad(x, pad_width, mode)
    return np.where(
        np.pad(np.ones(x.shape, bool), pad_width), np.pad(x, pad_width), number_as(constant_values, x.dtype)
    )


@in_either_layout
def batch_to_space(x, block_shape=None, block=None, crops=((0, 0), (0, 0))):
    bh, bw = map(int, pair(block) if block_shape is None else block_shape)
    (top, bottom), (left, right) = crops
    batch, channels, height, width = x.shape
    images = batch // (bh * bw)
    n, c, r, s = np.ogrid[:images, :channels, top : height * bh - bottom, left : width * bw - right]
    return x[((r % bh) * bw + s % bw) * images + n, c, r // bh, s // bw]


@in_either_layout
def space_to_batch(x, block, paddings=((0, 0), (0, 0))):
    bh, bw = pair(block)
    padded = np.pad(x, [(0, 0), (0, 0), *paddings])
    return np.concatenate([padded[:, :, i::bh, j::bw] for i in range(bh) for j in range(bw)])


@in_either_layout
def depth_to_space(x, blocksize, mode="dcr"):
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    n, c, r, s = np.ogrid[:batch, :channels, : height * blocksize, : width * blocksize]
    cell = (r % blocksize) * blocksize + s % blocksize
    source = cell * channels + c if mode == "dcr" else c * blocksize**2 + cell
    return x[n, source, r // blocksize, s // blocksize]


@in_either_layout
def space_to_depth(x, blocksize):
    return np.concatenate([x[:, :, i::blocksize, j::blocksize] for i in range(blocksize) for j in range(blocksize)], 1)


OPERATORS = {
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes=None: x.transpose(axes),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, shape),
    "slice": slice_,
    "concatenate": concatenate,
    "pad": pad,
    "batch_to_space": batch_to_space,
    "space_to_batch": space_to_batch,
    "depth_to_space": depth_to_space,
    "space_to_depth": space_to_depth,
}
