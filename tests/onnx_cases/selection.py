"""Which of the onnx package's node cases are run: all whose operators farop has, less a few kinds with a reason."""

import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from tests import reference
from tests.onnx_cases import adapter


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        every = load_model_tests(kind="node")
    operators = [{node.op_type for node in case.model.graph.node} for case in every]
    return {
        case.name.removeprefix("test_"): case
        for case, used in zip(every, operators, strict=True)
        if used <= adapter.TRANSLATIONS.keys() and not used <= adapter.DESCRIBING.keys()
    }


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def reason_to_skip(case):
    inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
    if any(x.dtype.name not in reference.DTYPES for x in inputs + outputs):
        return "strings, and numbers of 8 bits or fewer other than int8 and uint8"
    for node in case.model.graph.node:
        given = adapter.attributes(node)
        if node.op_type == "Resize" and (
            given.get("mode") == "cubic"
            or given.get("antialias")
            or given.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        ):
            return "resize has no cubic mode, antialiasing or cropping"
        if node.op_type in ("Conv", "MaxPool", "AveragePool") and inputs[0].ndim == 5:
            return "pooling and convolution have two spatial axes at most"
        if node.op_type == "MaxPool" and len(node.output) == 2:
            return "max_pool2d does not answer where its maxima are"
        if node.op_type == "ScatterND" and given.get("reduction") == "mean":
            return "scatter has no mean"
    only = case.model.graph.node[0].op_type if len(case.model.graph.node) == 1 else None
    if "small_log_probability" in case.name and not only:
        return "expansions of LogSoftmax that take the log of a sum which has already rounded to 1"
    if only in ("ReduceMax", "ReduceMin") and inputs[0].size == 0:
        return "max and min of nothing are invalid, as in NumPy"
    return None
