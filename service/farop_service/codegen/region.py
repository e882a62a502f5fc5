"""What an operator sees of the fused region that it is lowered in."""

from collections.abc import Sequence
from typing import Protocol

from farop_service.codegen.expr import Expr, Pointer, Store
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import Reader, Scalar
from farop_service.plan import Launch, Spec, Target


class Region(Protocol):
    """At most one operator with kernels of its own, the anchor, and the nodes fused into its loads and stores."""

    @property
    def target(self) -> Target: ...

    @property
    def result(self) -> Spec:
        """The anchor's output; with no anchor, one of the region's outputs. They all have the same size."""

    @property
    def tuned(self) -> bool:
        """Whether the anchor's own operands or output are large enough to deserve shape-specific kernels."""

    @property
    def has_epilogue(self) -> bool:
        """Whether storing a result does more than write it to `output()`."""

    def read(self, reader: Reader[Sequence[Scalar]]) -> Sequence[Scalar]:
        """Answers Reads of the anchor's operands."""

    def finish(self, positions: Sequence[Position], results: Sequence[Scalar] | None) -> list[Store]:
        """The stores that follow from the anchor's results at these positions (None if there is no anchor)."""

    def operand(self, name: str) -> Pointer:
        """The buffer of an operand whose Access asks for one."""

    def output(self) -> Pointer:
        """The buffer of the anchor's output, if there is no epilogue. For an in-place update, the operand's own."""

    def scratch(self, ctype: str, itemsize: int, length: int) -> Pointer:
        """A buffer for passing data between the anchor's launches, with unspecified contents."""

    def check_record(self) -> Expr:
        """A `record_pointer` to the record of the anchor's index check. Its first word is non-zero once that failed."""

    def add(self, launch: Launch) -> None: ...
