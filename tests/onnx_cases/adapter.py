"""Spells an ONNX model as lazy farop tensors. All arithmetic is the server's, that on shapes included."""

import functools
import inspect
import math

import numpy as np
import onnx
from onnx import numpy_helper

from tests.onnx_cases import images

SAME = {name: name.lower() for name in ("Sigmoid", "Abs", "Exp", "Log", "Sqrt", "Tanh", "Erf", "Floor", "Ceil")}
SAME |= {"Round": "round", "Relu": "relu", "Neg": "negative", "Not": "logical_not", "Gelu": "gelu", "Where": "where"}
SAME |= {"Add": "add", "Sub": "subtract", "Mul": "multiply", "MatMul": "matmul", "Clip": "clip"}
SAME |= {"Less": "less", "LessOrEqual": "less_equal", "Greater": "greater", "GreaterOrEqual": "greater_equal"}
SAME |= {"Equal": "equal", "And": "logical_and", "Or": "logical_or", "Xor": "logical_xor"}
SAME |= {"Softmax": "softmax", "LogSoftmax": "log_softmax"}


def ints(value):
    return None if value is None else np.asarray(value).ravel().tolist()


def _dtype(number):
    return onnx.helper.tensor_dtype_to_np_dtype(number)


def _same(op):
    return lambda gpu, *inputs, **params: getattr(gpu, op)(*inputs, **params)


def _folded(op):
    return lambda gpu, *inputs: (
        functools.reduce(getattr(gpu, op), inputs) if inputs[1:] else inputs[0].reshape(inputs[0].shape)
    )


def _reduction(op):
    def translate(gpu, x, given=None, axes=None, keepdims=1, noop_with_empty_axes=0):
        axes = axes or ints(given) or ([] if noop_with_empty_axes else None)
        return gpu.run(op, {"x": x}, axis=axes, keepdims=bool(keepdims)).astype(x.dtype)

    return translate


def _position(op):
    return lambda gpu, x, axis=0, keepdims=1, select_last_index=0: gpu.run(
        op, {"x": x}, axis=axis, keepdims=bool(keepdims), select_last=bool(select_last_index), dtype="int64"
    )


def divide(gpu, x, y):
    """ONNX's integer division truncates, as a cast does."""
    return (x.astype("float64") / y.astype("float64")).astype(x.dtype) if x.dtype.kind in "iu" else x / y


def power(gpu, x, y):
    """ONNX lets the exponent have a type of its own."""
    return x**y if x.dtype == y.dtype else (x.astype("float64") ** y.astype("float64")).astype(x.dtype)


def gemm(gpu, a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    y = ((a.mT if transA else a) @ (b.mT if transB else b)) * alpha
    return y if c is None else y + c * beta


def layer_norm(gpu, x, scale, bias=None, axis=-1, epsilon=1e-5):
    axes = list(range(axis % x.ndim, x.ndim))
    mean = x.mean(axes, keepdims=True)
    variance = ((x - mean) ** 2).mean(axes, keepdims=True)
    return gpu.layer_norm(x, scale, bias, axis=axis, epsilon=epsilon), mean, 1 / gpu.sqrt(variance + epsilon)


def reshape(gpu, x, shape, allowzero=0):
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(ints(shape))])


def split(gpu, x, sizes=None, axis=0, num_outputs=None, *, outputs):
    step = math.ceil(x.shape[axis] / outputs)
    edges = np.cumsum([0, *(ints(sizes) or [step] * outputs)]).tolist()
    return tuple(gpu.slice(x, starts=edges[i : i + 1], ends=edges[i + 1 : i + 2], axes=[axis]) for i in range(outputs))


def pad(gpu, x, pads, value=None, axes=None, mode="constant"):
    widths = np.zeros((x.ndim, 2), int)
    widths[ints(axes) or slice(None)] = np.reshape(ints(pads), (2, -1)).T
    cuts = np.maximum(-widths, 0)

    def cropped(x):
        return gpu.slice(x, starts=cuts[:, 0], ends=x.shape - cuts[:, 1]) if cuts.any() else x

    def padded(x):
        return gpu.run("pad", {"x": x, "constant_values": value}, pad_width=widths + cuts, mode=mode)

    # A crop may reach into a constant border, but the other modes repeat only what is left after it.
    return cropped(padded(x)) if mode == "constant" else padded(cropped(x))


def constant(gpu, **attribute):
    ((name, value),) = attribute.items()
    return np.asarray(value, {"value": None, "value_float": "float32", "value_floats": "float32"}.get(name, "int64"))


def _like(x):
    return np.broadcast_to(0, x.shape)


DESCRIBING = {
    "Constant": constant,
    "Identity": lambda gpu, x: x,
    "Shape": lambda gpu, x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda gpu, x: np.array(x.size, np.int64),
    "Range": lambda gpu, *limits, **_: np.arange(*(np.asarray(each).item() for each in limits)).astype(limits[0].dtype),
}
"""These compute nothing from a tensor's elements, so a model made only of them says nothing about farop."""

TRANSLATIONS = {
    **DESCRIBING,
    **images.TRANSLATIONS,
    **{name: _same(op) for name, op in SAME.items()},
    **{f"Reduce{op.title()}": _reduction(op) for op in ("sum", "mean", "prod", "max", "min")},
    "Max": _folded("maximum"),
    "Min": _folded("minimum"),
    "Sum": _folded("add"),
    "Mean": lambda gpu, *inputs: _folded("add")(gpu, *inputs) / len(inputs),
    "Reciprocal": lambda gpu, x: 1 / x,
    "Div": divide,
    "Pow": power,
    "Gemm": gemm,
    "Cast": lambda gpu, x, to, **_: x.astype(_dtype(to)),
    "CastLike": lambda gpu, x, like, **_: x.astype(like.dtype),
    "ArgMax": _position("argmax"),
    "ArgMin": _position("argmin"),
    "LayerNormalization": layer_norm,
    "Reshape": reshape,
    "Flatten": lambda gpu, x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Squeeze": lambda gpu, x, axes=None: x.squeeze(None if axes is None else tuple(ints(axes))),
    "Unsqueeze": lambda gpu, x, axes: x.reshape(np.expand_dims(_like(x), ints(axes)).shape),
    "Transpose": lambda gpu, x, perm=None: gpu.transpose(x, axes=perm),
    "Slice": lambda gpu, x, *ranges: gpu.slice(x, *map(ints, ranges)),
    "Split": split,
    "Concat": lambda gpu, *parts, axis: gpu.concatenate(parts, axis=axis),
    "Pad": pad,
    "Expand": lambda gpu, x, shape: gpu.broadcast_to(x, shape=np.broadcast_shapes(x.shape, ints(shape))),
    "ConstantOfShape": lambda gpu, shape, value=np.float32(0): gpu.broadcast_to(  # noqa: B008
        gpu.lazy(np.asarray(value).reshape(())), shape=ints(shape)
    ),
    "Gather": lambda gpu, x, indices, axis=0: gpu.gather(x, indices, axis=axis),
    "ScatterND": lambda gpu, *inputs, reduction="none": gpu.scatter(
        *inputs, function="update" if reduction == "none" else reduction
    ),
}


def attributes(node):
    def plain(value):
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value

    return {attribute.name: plain(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}


def run(gpu, model, inputs):
    """The model's outputs, read in one request."""
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    given |= {declared.name: x for declared, x in zip(model.graph.input, inputs, strict=True)}
    values = {"": None} | {name: gpu.lazy(x) for name, x in given.items()}
    for node in model.graph.node:
        translate, params = TRANSLATIONS[node.op_type], attributes(node)
        if "outputs" in inspect.signature(translate).parameters:
            params["outputs"] = len(node.output)
        results = translate(gpu, *[values[name] for name in node.input], **params)
        for name, y in zip(node.output, results if isinstance(results, tuple) else [results], strict=False):
            if name:
                values[name] = gpu.lazy(y) if isinstance(y, np.ndarray) else y
    return gpu.read(*[values[declared.name] for declared in model.graph.output])
