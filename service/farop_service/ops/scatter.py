"""scatter: updates combined into the slices that an index tensor names."""

from typing import Annotated, Literal

from farop.protocol.dtypes import INTEGERS
from farop_service.codegen.region import Region
from farop_service.codegen.scatter import Job, lower_scatter
from farop_service.ops.base import (
    Access,
    AnyCase,
    Call,
    IndexRule,
    Invalid,
    Operand,
    Operator,
    Params,
    Sizes,
    example,
)
from farop_service.ops.gather import OutOfBounds
from farop_service.plan import Shape, Spec


class ScatterParams(Params):
    function: Annotated[Literal["update", "add", "sub", "mul", "min", "max"], AnyCase] = "update"
    """How an update meets what is there. With `update` the last duplicate wins. In `min` and `max` NaN wins.
    Integers wrap. On bool, `add` is or and `mul` is and."""
    out_of_bounds: OutOfBounds = "error"
    """`error`: negative indices count from the end, and one out of range fails the request. `skip`: a tuple with an
    index that is negative or too large is dropped."""
    shape: Sizes | None = None
    """In place of `data`: start from zeros of this shape."""
    in_place: bool = False
    """Update `data` itself, which must be resident. If the request fails, nothing is written."""


class Scatter(Operator[ScatterParams]):
    name = "scatter"
    doc = """`data` with `updates` combined into the slices that `indices` names, as ONNX's ScatterND.

The last axis of `indices` holds tuples of `k` indices, and `updates` has the shape
`indices.shape[:-1] + data.shape[k:]`. Floats are summed or multiplied in an order that the indices and shapes fix, so
the bits are the same every time, in place or not. That order is not always NumPy's, so a partial result may overflow
where NumPy's would not. 16-bit floats are combined in float32 and rounded once."""
    inputs = Operand("data", optional=True), Operand("indices", dtypes=INTEGERS), Operand("updates")
    params = ScatterParams
    example = example({"function": "add"}, data=[1, 2, 3], indices=("int32", [[0], [2], [0]]), updates=[10, 20, 30])

    def infer(self, call: Call[ScatterParams]) -> Spec:
        subtracts_bool = call.dtype == "bool" and call.params.function == "sub"
        call.require(not subtracts_bool, "params.function", "sub is not defined on bool; cast to an integer type first")
        shape, indices, updates = self._shape(call), call.inputs["indices"].shape, call.inputs["updates"].shape
        if not indices:
            raise Invalid("inputs.indices", "indices has rank 0, but needs a last axis that holds each index tuple")
        hint = "; for single indices, give it a last axis of 1" if updates == (*indices, *shape[1:]) else ""
        if indices[-1] > len(shape):
            message = f"indices {list(indices)} holds tuples of {indices[-1]}, but the output has rank {len(shape)}"
            raise Invalid("inputs.indices", message + hint)
        wanted = (*indices[:-1], *shape[indices[-1] :])
        rule = f"indices {list(indices)} into {list(shape)} needs updates of shape {list(wanted)}"
        call.require(updates == wanted, "inputs.updates", f"{rule}, but updates has {list(updates)}{hint}")
        return Spec(call.dtype, shape)

    def _shape(self, call: Call[ScatterParams]) -> Shape:
        shape = call.params.shape
        if "data" in call.inputs:
            call.require(shape is None, "params.shape", "give either data or shape, not both")
            return call.inputs["data"].shape
        if shape is None:
            raise Invalid("inputs.data", "give the input data, or shape to start from zeros", "missing_input")
        call.require(not call.params.in_place, "params.in_place", "in_place needs a resident data to update, not shape")
        return shape

    def access(self, call: Call[ScatterParams], operand: str) -> Access:
        # Updates that are dropped or overwritten still run their producers' checks, so a gather can fuse into them.
        copies = 4 if call.target.gpu else 2
        return Access(copies=copies, partial=operand == "data" and call.params.function == "update")

    def work(self, call: Call[ScatterParams]) -> int:
        indices = call.inputs["indices"]
        return 16 * indices.size + 4 * call.inputs["updates"].size + (0 if call.params.in_place else call.output.size)

    def index_rule(self, call: Call[ScatterParams]) -> IndexRule | None:
        indices = call.inputs["indices"]
        if call.params.out_of_bounds == "skip" or not indices.size:
            return None
        return IndexRule("indices", tuple(range(indices.shape[-1])), call.output.shape[: indices.shape[-1]])

    def updated_operand(self, call: Call[ScatterParams]) -> str | None:
        return "data" if call.params.in_place else None

    def lower(self, call: Call[ScatterParams], region: Region) -> None:
        job = Job(
            region,
            call.inputs["indices"],
            call.params.function,
            checked=self.index_rule(call) is not None,
            from_zeros="data" not in call.inputs,
            in_place=call.params.in_place,
        )
        lower_scatter(job)


OPERATORS = [Scatter()]
