"""Operators that rescale elements by statistics of their neighbours along some axes."""

from typing import Annotated

import numpy as np
from pydantic import Field

from farop.protocol.dtypes import FLOATS
from farop_service.codegen.expr import Constant, Expr
from farop_service.codegen.fold import Axes, Fold, total_type
from farop_service.codegen.fold_rules import lower_fold
from farop_service.codegen.position import Position
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import VALUE_TYPE, Read, Reader, function
from farop_service.ops.base import Access, Call, Integer, Operand, Operator, Params, example
from farop_service.ops.shapes import axis_of, broadcasts_to
from farop_service.plan import Spec


class SoftmaxParams(Params):
    axis: Integer = -1
    """The axis to normalise along."""


class Softmax(Operator[SoftmaxParams]):
    params = SoftmaxParams
    dtypes = FLOATS
    example = example(x=[[1, 2, 3], [0, 0, 0]])

    def __init__(self, name: str, summary: str) -> None:
        self.name = name
        self.doc = f"{summary}\n\nThe greatest element is subtracted first, so large inputs do not overflow."

    def infer(self, call: Call[SoftmaxParams]) -> Spec:
        axis_of(call.params.axis, len(call.inputs["x"].shape))
        return call.inputs["x"]

    def access(self, call: Call[SoftmaxParams], operand: str) -> Access:
        return Access(copies=2)

    def work(self, call: Call[SoftmaxParams]) -> int:
        return 8 * call.output.size

    def lower(self, call: Call[SoftmaxParams], region: Region) -> None:
        x, total, double = call.inputs["x"], total_type(call.dtype, call.target), call.dtype == "float64"
        macros: dict[str, str | int] = {
            "LOGARITHM": self.name == "log_softmax",
            "Total": total,
            "NEUTRAL": "-DBL_MAX" if double else "-FLT_MAX",
            "DOUBLE": double,
            "FLOAT16": call.dtype == "float16",
        }
        axes = Axes.of(x.shape, [axis_of(call.params.axis, len(x.shape))])
        lower_fold(Fold(x, axes, macros, (total,) * 2, normalises=True), region)


class LayerNormParams(Params):
    axis: Integer = -1
    """The first axis to normalise over. All that follow it are included."""
    epsilon: Annotated[float, Field(ge=0, le=1e38, allow_inf_nan=False)] = 1e-5
    """Added to the variance."""


class LayerNorm(Operator[LayerNormParams]):
    name = "layer_norm"
    doc = (
        "`(x - mean) / sqrt(variance + epsilon) * scale + bias`, over the last axes.\n\n"
        "`scale` and `bias` broadcast to the shape of `x`. A mean far larger than the spread costs no precision."
    )
    inputs = Operand("x"), Operand("scale", optional=True), Operand("bias", optional=True)
    params = LayerNormParams
    dtypes = FLOATS
    example = example(x=[[1, 2, 3], [2, 4, 9]], scale=[1, 1, 2], bias=[0, 0, 1])

    def infer(self, call: Call[LayerNormParams]) -> Spec:
        x = call.inputs["x"]
        for name, (_, shape) in call.inputs.items():
            message = f"{name} {list(shape)} does not broadcast to x {list(x.shape)}"
            call.require(broadcasts_to(shape, x.shape), f"inputs.{name}", message)
        axis_of(call.params.axis, len(x.shape))
        return x

    def access(self, call: Call[LayerNormParams], operand: str) -> Access:
        return Access(copies=2 if operand == "x" else 1, rereads=call.output.size >= 4 * call.inputs[operand].size)

    def work(self, call: Call[LayerNormParams]) -> int:
        return 8 * call.output.size

    def lower(self, call: Call[LayerNormParams], region: Region) -> None:
        x, total, ctype = call.inputs["x"], total_type(call.dtype, call.target), VALUE_TYPE[call.dtype]

        def scale_and_shift(position: Position, value: Expr) -> Reader[Expr]:
            for name, combine in (("scale", "multiply"), ("bias", "add")):
                if name in call.inputs:
                    operand = yield Read(name, position.broadcast_from(call.inputs[name].shape))
                    value = function(combine, value, operand.value)
            return value

        axes = Axes.of(x.shape, range(axis_of(call.params.axis, len(x.shape)), len(x.shape)))
        epsilon = Constant(ctype, np.array(call.params.epsilon, "f8" if ctype == "double" else "f4").tobytes())
        lower_fold(Fold(x, axes, {"Total": total}, (total,) * 4, True, {"epsilon": epsilon}, scale_and_shift), region)


OPERATORS = [
    Softmax("softmax", "`exp(x)`, scaled to sum to 1 along an axis."),
    Softmax("log_softmax", "The logarithm of softmax, without its underflow."),
    LayerNorm(),
]
