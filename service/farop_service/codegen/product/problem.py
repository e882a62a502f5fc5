"""What matmul and conv2d have in common: a batch of matrix products, whose elements are found by index maps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from farop.protocol.dtypes import FLOATS, ITEMSIZE
from farop_service.codegen.expr import Gate, Load
from farop_service.codegen.index import Coordinate, Index
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import Read, Reader, Scalar, select
from farop_service.codegen.writer import VECTOR_BYTES
from farop_service.plan import Shape

Fetch = Callable[[Sequence[Index], Gate], Reader[Scalar]]
Locate = Callable[[Index, Index, Index, Index], tuple[Sequence[Index], Gate]]


@dataclass(frozen=True)
class Factor:
    """One side of a product. `outer` is the result's row for the left side, and its column for the right."""

    dtype: str
    shape: Shape
    """That of the tensor which the matrices are drawn from."""
    fetch: Fetch
    """The tensor's element at some coordinates."""
    locate: Locate
    """For a batch, outer, tap and channel: the coordinates, and the gate outside which the element is zero."""
    channel_axis: int
    outer_axis: int | None
    """The tensor's axis that is `outer` itself, if there is one."""
    along_depth: bool
    """Neighbours in memory are neighbours in the sum, unless a fused node says otherwise."""
    line: int = 0
    """`outer` runs through lines of this length, within which nothing needs dividing; 0 if it is all one line."""
    scattered: bool = False
    """It is small and has neighbours in neither direction, so it is worth copying first."""

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // ITEMSIZE[self.dtype]


@dataclass(frozen=True)
class Product:
    """Each result is a sum over `taps` places of a window, times `channels`. A plain product has one tap."""

    dtype: str
    batches: int
    rows: int
    columns: int
    channels: int
    left: Factor
    right: Factor
    place: Callable[[Index, Index, Index], Position]
    """Where the result of a batch, row and column goes."""
    adjacent: int
    """Columns come in runs of this many that are neighbours in the output."""
    taps: int = 1
    channels_last: bool = True
    """The sum goes through all the channels of one tap before the next; else through all the taps of a channel."""
    bias: Callable[[Index, Index, Index], Read] | None = None
    """What to add to a result before it is rounded."""

    @property
    def depth(self) -> int:
        return self.taps * self.channels

    @property
    def results(self) -> int:
        return self.batches * self.rows * self.columns

    @property
    def sum_dtype(self) -> str:
        """Integers are summed unsigned, where wrapping is defined."""
        return f"{'float' if self.dtype in FLOATS else 'uint'}{max(32, 8 * ITEMSIZE[self.dtype])}"

    def sides(self) -> tuple[tuple[str, Factor, int], ...]:
        """The name, factor and outer extent of each side."""
        return ("left", self.left, self.rows), ("right", self.right, self.columns)

    def elements(self, factor: Factor, batch: Index, places: Sequence[tuple[Index, Index]]) -> Reader[list[Scalar]]:
        """The factor's element at each pair of an outer index and a term of the sum."""
        elements = []
        for outer, term in places:
            if self.taps == 1:
                tap, channel = term.scope.constant(0), term
            elif self.channels_last:
                tap, channel = divmod(term, self.channels)
            else:
                channel, tap = divmod(term, self.taps)
            elements.append((yield from zero_outside(factor, *factor.locate(batch, outer, tap, channel))))
        return elements

    def transposed(self) -> "Product":
        """The same sums, with the sides swapped."""
        place, bias = self.place, self.bias
        return replace(
            self,
            rows=self.columns,
            columns=self.rows,
            left=self.right,
            right=self.left,
            place=lambda batch, row, column: place(batch, column, row),
            adjacent=1,
            bias=bias and (lambda batch, row, column: bias(batch, column, row)),
        )


def zero_outside(factor: Factor, coords: Sequence[Index], gate: Gate) -> Reader[Scalar]:
    element = yield from factor.fetch(coords, gate)
    # A bare load gives zero by itself, and choosing again would make the kernel wait for it.
    is_zero = isinstance(element.stored, Load) and set(gate) <= set(element.stored.gate)
    return element if is_zero else select(gate, element, Scalar.zero(factor.dtype))


def position_in(shape: Shape, coords: Sequence[Coordinate]) -> Position:
    anchor = next(coordinate for coordinate in coords if isinstance(coordinate, Index))
    return Position((), anchor).to(shape, coords)


def operand_fetch(operand: str, position: Callable[..., Position]) -> Fetch:
    """Reads an operand at the position that some coordinates stand for."""

    def fetch(coords: Sequence[Index], gate: Gate) -> Reader[Scalar]:
        return (yield Read(operand, position(*coords), gate))

    return fetch
