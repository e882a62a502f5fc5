"""Reductions over any set of axes, and the position of an extreme along one."""

from collections.abc import Sequence

import numpy as np

from farop.protocol.dtypes import ALL, FLOATS, INTEGERS, ITEMSIZE, UNSIGNED
from farop_service.codegen.fold import Axes, Fold, total_type
from farop_service.codegen.fold_rules import lower_fold
from farop_service.codegen.index import INT_MAX
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import VALUE_TYPE, integer_literal
from farop_service.ops.base import Call, DType, Integer, Integers, Operator, Params, example
from farop_service.ops.shapes import axes_of
from farop_service.plan import Shape, Spec


class ReductionParams(Params):
    axis: Integers | None = None
    """The axis or axes to reduce. By default, all of them."""
    keepdims: bool = False
    """Leave each reduced axis in the output, with size 1."""


class PositionParams(Params):
    axis: Integer | None = None
    """The axis to search along. By default `x` is flattened."""
    keepdims: bool = False
    """Leave the axis in the output, with size 1."""
    select_last: bool = False
    """Give the last of equal elements, rather than the first."""
    dtype: DType = "int32"
    """Any integer type that holds the axis's last index."""


AnyCall = Call[ReductionParams] | Call[PositionParams]


def _reduced(call: AnyCall) -> Sequence[int]:
    axis, rank = call.params.axis, len(call.inputs["x"].shape)
    return range(rank) if axis is None else axes_of([axis] if isinstance(axis, int) else axis, rank)


def _axes(call: AnyCall) -> Axes:
    return Axes.of(call.inputs["x"].shape, _reduced(call))


def _output_shape(call: AnyCall) -> Shape:
    reduced, shape = _reduced(call), call.inputs["x"].shape
    return tuple(1 if a in reduced else n for a, n in enumerate(shape) if call.params.keepdims or a not in reduced)


def _require_elements(call: AnyCall) -> None:
    shape = call.inputs["x"].shape
    for axis in [axis for axis in _reduced(call) if shape[axis] == 0][:1]:
        call.require(False, "inputs.x", f"axis {axis} of x {list(shape)} is empty, so there is no element to choose")


def _worst(dtype: str, greatest: bool) -> str:
    """A literal that no element is less than, or if the least is wanted, greater than."""
    if dtype in FLOATS:
        return "-INFINITY" if greatest else "INFINITY"
    limits = np.iinfo("uint8" if dtype == "bool" else dtype)
    return integer_literal(VALUE_TYPE[dtype], limits.min if greatest else limits.max)


class Reduction(Operator[ReductionParams]):
    params = ReductionParams
    example = example({"axis": 1}, x=[[1, 5, 0], [7, 2, 4]])

    def __init__(self, name: str, combine: str, doc: str, dtypes: Sequence[str] = ALL) -> None:
        self.name, self.doc, self.dtypes = name, doc, dtypes
        self._combine = combine
        self._logical = name in ("any", "all")
        self._chooses = name in ("max", "min")

    def infer(self, call: Call[ReductionParams]) -> Spec:
        if self._chooses:
            _require_elements(call)
        if self._logical:
            return Spec("bool", _output_shape(call))
        widened = "uint64" if call.dtype in UNSIGNED else "int64"
        return Spec(call.dtype if self._chooses or call.dtype in FLOATS else widened, _output_shape(call))

    def work(self, call: Call[ReductionParams]) -> int:
        return call.inputs["x"].size + call.output.size

    def lower(self, call: Call[ReductionParams], region: Region) -> None:
        total = brief = VALUE_TYPE[call.output.dtype]
        if self._combine == "add" and call.dtype in FLOATS:
            total = total_type(call.dtype, call.target)
        elif self._combine == "add" and ITEMSIZE[call.dtype] <= 2:
            brief = "int"
        neutral = _worst(call.dtype, self.name == "max") if self._chooses else int(self.name in ("prod", "all"))
        macros = {"COMBINE": self._combine, "Total": total, "Brief": brief, "NEUTRAL": neutral}
        flags = {"LOGICAL": self._logical, "IDEMPOTENT": self._logical or self._chooses, "AVERAGE": self.name == "mean"}
        lower_fold(Fold(call.inputs["x"], _axes(call), macros | flags, (total,)), region)


class ExtremePosition(Operator[PositionParams]):
    params = PositionParams
    example = example({"axis": 1}, x=[[1, 5], [7, 2]])

    def __init__(self, name: str, extreme: str) -> None:
        self.name = name
        self.doc = (
            f"The index of the {extreme} element along an axis.\n\nThe first NaN wins, and ties go to the lowest index."
        )
        self._greatest = name == "argmax"

    def infer(self, call: Call[PositionParams]) -> Spec:
        dtype = call.params.dtype
        call.require(dtype in INTEGERS, "params.dtype", f"dtype must be an integer type, but is {dtype}")
        _require_elements(call)
        last = _axes(call).length - 1
        holds = dtype not in INTEGERS or last <= np.iinfo(dtype).max
        call.require(holds, "params.dtype", f"dtype {dtype} cannot hold the axis's last index, {last}")
        return Spec(dtype, _output_shape(call))

    def work(self, call: Call[PositionParams]) -> int:
        return call.inputs["x"].size

    def lower(self, call: Call[PositionParams], region: Region) -> None:
        axes, itemsize = _axes(call), ITEMSIZE[call.dtype]
        # A state's two halves have the same width where they can, which lets a CPU vectorise them.
        narrow = call.dtype not in FLOATS and itemsize < 4
        total = "int" if narrow else VALUE_TYPE[call.dtype]
        place = "long" if axes.length > INT_MAX or (itemsize == 8 and not call.target.gpu) else "int"
        macros = {
            "AS_GOOD_AS": ">=" if self._greatest else "<=",
            "SELECT_LAST": call.params.select_last,
            "NEUTRAL": _worst(call.dtype, self._greatest),
            "Total": total,
            "NARROW": narrow,
            "Place": place,
            "LAST_PLACE": f"{place.upper()}_MAX",
        }
        lower_fold(Fold(call.inputs["x"], axes, macros, (total, place)), region)


_WIDENS = "Integers and bools widen to 64 bits, and wrap there. 16-bit floats are rounded once, at the end."

MEAN = Reduction("mean", "add", "The mean over some axes.\n\nThe mean of no elements is NaN.", FLOATS)
MAX = Reduction("max", "maximum", "The greatest element over some axes.\n\nNaN wins. The axes may not be empty.")

OPERATORS = [
    Reduction("sum", "add", f"The sum over some axes.\n\n{_WIDENS}"),
    Reduction("prod", "multiply", f"The product over some axes.\n\n{_WIDENS}"),
    MEAN,
    MAX,
    Reduction("min", "minimum", "The least element over some axes.\n\nNaN wins. The axes may not be empty."),
    Reduction("any", "maximum", "Whether any element over some axes is not zero."),
    Reduction("all", "minimum", "Whether no element over some axes is zero."),
    ExtremePosition("argmax", "greatest"),
    ExtremePosition("argmin", "least"),
]
