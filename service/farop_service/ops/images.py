"""What image operators share: the two layouts, and parameters that come in pairs of height and width."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field

from farop_service.codegen.index import Coordinate
from farop_service.codegen.position import Position
from farop_service.ops.base import AnyCase, Invalid, NotAFlag, Positive
from farop_service.plan import Shape

T = TypeVar("T")

Layout = Annotated[Literal["nchw", "nhwc"], AnyCase]


def both(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else (given, given)


def _margins(given: Any) -> Any:
    if isinstance(given, str) and given[:1].isalpha():
        raise ValueError("give it in pixels: one number, [height, width] or [[top, bottom], [left, right]]")
    if isinstance(given, list | tuple) and len(given) == 4:
        top, left, bottom, right = given
        return (top, bottom), (left, right)
    return [both(axis) for axis in both(given)]


Margin = Annotated[int, Field(ge=0, lt=2**31), NotAFlag]
Pair = Annotated[tuple[Positive, Positive], BeforeValidator(both, Positive | tuple[Positive, Positive])]
"""`[height, width]`, or one number for both."""
_Sides = tuple[tuple[Margin, Margin], tuple[Margin, Margin]]
Margins = Annotated[_Sides, BeforeValidator(_margins, Margin | list[Margin] | _Sides)]
"""`[[top, bottom], [left, right]]`, ONNX's `[top, left, bottom, right]`, `[height, width]`, or one number."""
NO_MARGINS = ((0, 0), (0, 0))


class Image(NamedTuple, Generic[T]):
    """Sizes or coordinates, by meaning rather than by place."""

    batch: T
    channel: T
    row: T
    column: T


def from_layout(axes: Sequence[T], layout: str) -> Image[T]:
    return Image(*axes) if layout == "nchw" else Image(axes[0], axes[3], axes[1], axes[2])


def to_layout(image: Iterable[T], layout: str) -> tuple[T, ...]:
    batch, channel, row, column = image
    return (batch, channel, row, column) if layout == "nchw" else (batch, row, column, channel)


def image_sizes(shape: Shape, layout: str, operand: str = "x") -> Image[int]:
    if len(shape) != 4:
        raise Invalid(f"inputs.{operand}", f"{operand} must have rank 4 ({layout}), but has shape {list(shape)}")
    return from_layout(shape, layout)


def pixel(position: Position, shape: Shape, layout: str, *coords: Coordinate) -> Position:
    """The element of an image of `shape` at a batch, channel, row and column."""
    return position.to(shape, to_layout(coords, layout))
