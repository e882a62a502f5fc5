"""Operators whose every output element comes from one element of each operand, with broadcasting."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from farop.protocol.dtypes import ALL, FLOATS, NUMBERS
from farop_service.codegen.expr import Expr
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import Read, Reader, Scalar, function, select
from farop_service.ops.base import Access, AnyCase, Call, Operand, Operator, P, Params, example
from farop_service.ops.shapes import broadcast
from farop_service.plan import Spec

# From this many elements on, computing a broadcast operand once repays a launch of its own.
_WORTH_A_LAUNCH = 1 << 20


class Elementwise(Operator[P]):
    def result_dtype(self, call: Call[P]) -> str:
        return call.dtype

    def compute(self, call: Call[P], operands: Mapping[str, Scalar]) -> Scalar:
        raise NotImplementedError

    def infer(self, call: Call[P]) -> Spec:
        return Spec(self.result_dtype(call), broadcast({name: spec.shape for name, spec in call.inputs.items()}))

    def access(self, call: Call[P], operand: str) -> Access:
        size, own = call.output.size, call.inputs[operand].size
        return Access(in_step=own == size, rereads=size >= max(4 * own, _WORTH_A_LAUNCH))

    def element(self, call: Call[P], position: Position, record: Expr | None) -> Reader[Scalar]:
        operands = {}
        for name, spec in call.inputs.items():
            operands[name] = yield Read(name, position.broadcast_from(spec.shape))
        return self.compute(call, operands)


class Function(Elementwise[Params]):
    """A row of the table below. Its arithmetic is the scalar function of its name in `real.cl` and `integer.cl`."""

    params = Params

    def __init__(self, name: str, arity: int, dtypes: Sequence[str], doc: str) -> None:
        self.name = name
        self.dtypes = dtypes
        self.doc = doc
        self.apply: Callable[..., Expr] = partial(function, name)
        if arity == 1:
            self.example = example(x=[0.25, 1.5, 4])
        else:
            self.inputs = Operand("x1", number=True), Operand("x2", number=True)
            self.example = example(x1=[[1, 2], [3, 4]], x2=[3, 2])

    def compute(self, call: Call[Params], operands: Mapping[str, Scalar]) -> Scalar:
        return Scalar.from_value(call.output.dtype, self.apply(*(operand.value for operand in operands.values())))


class Predicate(Function):
    def __init__(self, name: str, template: str, doc: str) -> None:
        super().__init__(name, template.count("{}"), ALL, doc)
        self.apply = partial(Expr, "uchar", template)

    def result_dtype(self, call: Call[Params]) -> str:
        return "bool"


class AlsoLogical(Function):
    """Arithmetic that is a logical operator on bool, as in NumPy."""

    def __init__(self, name: str, on_bool: str, doc: str) -> None:
        super().__init__(name, 2, ALL, doc)
        self.on_bool = on_bool

    def infer(self, call: Call[Params]) -> Spec:
        # NumPy would count in `mask + 1`, so taking the 1 as true would be a silent difference.
        for name, number in call.numbers.items():
            message = f"{name} is the number {number}, but the other operand is bool; cast that first"
            call.require(call.dtype != "bool" or isinstance(number, bool), f"inputs.{name}", message, "invalid_dtype")
        return super().infer(call)

    def compute(self, call: Call[Params], operands: Mapping[str, Scalar]) -> Scalar:
        if call.dtype != "bool":
            return super().compute(call, operands)
        return Scalar.from_value("bool", function(self.on_bool, operands["x1"].value, operands["x2"].value))


class Power(Function):
    def compute(self, call: Call[Params], operands: Mapping[str, Scalar]) -> Scalar:
        base = operands["x1"].value
        exponent = call.numbers.get("x2")
        if exponent not in (2, 3):
            return super().compute(call, operands)
        square = function("multiply", base, base)
        return Scalar.from_value(call.dtype, square if exponent == 2 else function("multiply", square, base))


class GeluParams(Params):
    approximate: Annotated[Literal["none", "tanh"], AnyCase] = "none"
    """`tanh` takes the approximation of the original paper."""


class Gelu(Elementwise[GeluParams]):
    name = "gelu"
    doc = "The Gaussian error linear unit, `x * (1 + erf(x / sqrt(2))) / 2`."
    params = GeluParams
    dtypes = FLOATS
    example = example(x=[-1, 0, 2])

    def compute(self, call: Call[GeluParams], operands: Mapping[str, Scalar]) -> Scalar:
        name = "gelu_tanh" if call.params.approximate == "tanh" else "gelu"
        return Scalar.from_value(call.dtype, function(name, operands["x"].value))


class Where(Elementwise[Params]):
    name = "where"
    doc = (
        "`x` where `condition` holds, and `y` elsewhere.\n\n"
        "If both are bare numbers, the result is bool, int64 or float32: the first that suits both."
    )
    inputs = Operand("condition", dtypes=ALL), Operand("x", number=True), Operand("y", number=True)
    params = Params
    example = example(condition=("bool", [True, False]), x=[1, 2], y=[10, 20])

    def compute(self, call: Call[Params], operands: Mapping[str, Scalar]) -> Scalar:
        return select((Expr("int", "{} != 0", operands["condition"].value),), operands["x"], operands["y"])


class Clip(Elementwise[Params]):
    name = "clip"
    doc = "`x` limited to the range from `min` to `max`.\n\nEither limit may be left out. If they cross, `max` wins."
    inputs = Operand("x"), Operand("min", optional=True, number=True), Operand("max", optional=True, number=True)
    params = Params
    dtypes = NUMBERS
    example = example(x=[-3, 0.5, 7], min=0, max=6)

    def compute(self, call: Call[Params], operands: Mapping[str, Scalar]) -> Scalar:
        value = operands["x"].value
        for limit, name in (("min", "maximum"), ("max", "minimum")):
            if limit in operands:
                value = function(name, value, operands[limit].value)
        return Scalar.from_value(call.dtype, value)


OPERATORS: list[Operator[Any]] = [
    AlsoLogical("add", "maximum", "`x1 + x2`. Integers wrap, and on bool it is `or`."),
    Function("subtract", 2, NUMBERS, "`x1 - x2`. Integers wrap."),
    AlsoLogical("multiply", "minimum", "`x1 * x2`. Integers wrap, and on bool it is `and`."),
    Function("divide", 2, FLOATS, "`x1 / x2`, correctly rounded."),
    Power("power", 2, NUMBERS, "`x1 ** x2`.\n\nIntegers wrap, and a negative integer exponent truncates towards 0."),
    Function("maximum", 2, ALL, "The larger of `x1` and `x2`. NaN propagates."),
    Function("minimum", 2, ALL, "The smaller of `x1` and `x2`. NaN propagates."),
    Function("negative", 1, NUMBERS, "`-x`. Integers wrap."),
    Function("abs", 1, ALL, "The magnitude of `x`."),
    Function("exp", 1, FLOATS, "`e ** x`."),
    Function("log", 1, FLOATS, "The natural logarithm of `x`."),
    Function("sqrt", 1, FLOATS, "The square root of `x`, correctly rounded."),
    Function("tanh", 1, FLOATS, "The hyperbolic tangent of `x`."),
    Function("erf", 1, FLOATS, "The error function of `x`."),
    Function("sigmoid", 1, FLOATS, "The logistic function, `1 / (1 + exp(-x))`."),
    Function("floor", 1, NUMBERS, "`x` rounded down."),
    Function("ceil", 1, NUMBERS, "`x` rounded up."),
    Function("round", 1, NUMBERS, "`x` rounded to the nearest integer, with ties to the even one."),
    Function("relu", 1, NUMBERS, "`maximum(x, 0)`. NaN propagates."),
    Gelu(),
    Predicate("less", "{} < {}", "`x1 < x2`."),
    Predicate("less_equal", "{} <= {}", "`x1 <= x2`."),
    Predicate("greater", "{} > {}", "`x1 > x2`."),
    Predicate("greater_equal", "{} >= {}", "`x1 >= x2`."),
    Predicate("equal", "{} == {}", "`x1 == x2`."),
    Predicate("not_equal", "{} != {}", "`x1 != x2`."),
    Predicate("logical_and", "({} != 0) & ({} != 0)", "Whether both `x1` and `x2` are non-zero."),
    Predicate("logical_or", "({} != 0) | ({} != 0)", "Whether either of `x1` and `x2` is non-zero."),
    Predicate("logical_xor", "({} != 0) ^ ({} != 0)", "Whether exactly one of `x1` and `x2` is non-zero."),
    Predicate("logical_not", "{} == 0", "Whether `x` is zero."),
    Where(),
    Clip(),
]
