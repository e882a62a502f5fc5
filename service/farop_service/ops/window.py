"""The geometry of a window that slides over images, shared by pooling and convolution."""

from typing import NamedTuple

from farop_service.codegen.expr import Gate
from farop_service.codegen.index import Coordinate, Index
from farop_service.ops.base import Invalid
from farop_service.ops.images import Image


class Slide(NamedTuple):
    """A window along one axis."""

    length: int
    """Of the input."""
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int

    def source(self, output: Index, tap: Coordinate) -> tuple[Index, Gate]:
        """The input position under a tap, and the condition that it is not in the padding."""
        position = output * self.stride + tap * self.dilation - self.before
        return position, position.within(self.length)

    def taps_within(self, output: Index, start: int, end: int) -> Index:
        """How many taps of an output's window fall on input positions from `start` up to `end`."""
        origin = output * self.stride - self.before
        first, last = (((limit + self.dilation - 1) - origin) // self.dilation for limit in (start, end))
        return last.clamp(0, self.taps) - first.clamp(0, self.taps)


class Window(NamedTuple):
    down: Slide
    across: Slide

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps


def slide_over(
    image: Image[int],
    taps: tuple[int, int],
    strides: tuple[int, int],
    dilations: tuple[int, int],
    margins: tuple[tuple[int, int], tuple[int, int]],
    path: str,
    ceil_mode: bool = False,
) -> Window:
    """Raises Invalid, at `path`, if the window is empty or does not fit the padded image."""
    slides = []
    for axis, name in enumerate(("height", "width")):
        length, stride, (before, after) = image[2 + axis], strides[axis], margins[axis]
        span, padded = (taps[axis] - 1) * dilations[axis] + 1, length + before + after
        if not taps[axis]:
            raise Invalid(path, f"the window's {name} must be at least 1")
        if span > padded:
            raise Invalid(path, f"the window spans {span} pixels in {name}, but x has only {padded} with its padding")
        count = (padded - span + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode and (count - 1) * stride >= length + before:
            count -= 1
        slides.append(Slide(length, taps[axis], stride, dilations[axis], before, after, count))
    return Window(*slides)
