"""Reductions, argmax, and the operators that normalise."""

from collections.abc import Iterator

from benchmarks.kernels.cells import Cell, Sizes, Tensor, single
from benchmarks.kernels.grid.maps import BF16, F16, F32, I64, U8


def _where(s: Sizes, what: str) -> tuple[tuple[int, ...], int | list[int] | None]:
    """The pattern of a shape and the axis to reduce, by the name of the case."""
    kind, _, length = what.rpartition("-")
    if kind == "rows-of":
        return (-1, s(int(length)) if int(length) > 200 else int(length)), -1
    if kind == "channels":
        return (-1, int(length), s(127, 63), s(255, 127)), 1
    if kind == "columns":
        return (-1, s(int(length)) if int(length) > 200 else int(length)), 0
    return {
        "all-axes": ((-1, s(1021)), None),
        "all-but-channels": ((-1, 19, s(127), s(129)), [0, 2, 3]),
        "height-and-width": ((-1, 150, 7, 7), [2, 3]),
        "middle-axis": ((-1, s(577), s(97)), 1),
    }[what]


def reduce(s: Sizes) -> Iterator[Cell]:
    for op, what, dtype, size in [
        *[("sum", "all-axes", F32, size) for size in ("tiny", "medium", "large", "huge")],
        *[("sum", f"rows-of-{length}", F32, "large") for length in (4, 21, 1021, 128256)],
        ("sum", "rows-of-769", F16, "large"),
        ("sum", "rows-of-150", U8, "large"),
        ("sum", "columns-1021", F32, "large"),
        ("sum", "columns-3", F32, "large"),
        ("sum", "columns-251", F32, "small"),
        ("sum", "middle-axis", I64, "large"),
        ("mean", "all-but-channels", F32, "large"),
        ("mean", "height-and-width", F16, "large"),
        ("mean", "channels-3", F16, "large"),
        ("prod", "rows-of-19", F32, "medium"),
        ("max", "channels-19", F32, "large"),
        ("max", "rows-of-4093", U8, "large"),
        ("max", "rows-of-150", F16, "large"),
        ("min", "columns-4093", F16, "large"),
        ("min", "all-axes", I64, "large"),
        ("any", "rows-of-1021", "bool", "large"),
        ("all", "channels-3", "bool", "medium"),
    ]:
        pattern, axis = _where(s, what)
        x = s.fit(dtype, pattern, size, {"any": "sparse", "mean": "positive"}.get(op, "normal"))
        compiled = (op, what) in [("sum", "rows-of-21"), ("mean", "height-and-width")]
        yield single(f"reduce/{op}-{what}/{dtype}/{size}", op, {"x": x}, {"axis": axis}, compiled=compiled)


def argmax(s: Sizes) -> Iterator[Cell]:
    both = ("rows-of-4", "rows-of-21", "rows-of-32003", "channels-21")
    for op, what, dtype, size in [
        *[("argmax", what, dtype, "large") for what in both for dtype in (F32, F16)],
        ("argmax", "rows-of-150", F16, "large"),
        ("argmax", "rows-of-128256", F16, "medium"),
        ("argmax", "rows-of-1000", F32, "small"),
        ("argmax", "rows-of-10", F32, "tiny"),
        ("argmax", "channels-150", F32, "large"),
        ("argmax", "channels-19", U8, "large"),
        ("argmin", "all-axes", F32, "large"),
        ("argmin", "columns-1021", F32, "large"),
        ("argmin", "rows-of-3", I64, "large"),
    ]:
        pattern, axis = _where(s, what)
        inputs, params = {"x": s.fit(dtype, pattern, size)}, {"axis": axis, "dtype": I64}
        compiled = what in both[1:] and dtype == F32
        yield single(f"argmax/{op}-{what}/{dtype}/{size}", op, inputs, params, compiled=compiled)


def softmax(s: Sizes) -> Iterator[Cell]:
    for op, what, dtype, size in [
        *[("softmax", f"rows-of-{length}", F32, "large") for length in (4, 21, 1021, 128256)],
        *[("softmax", f"rows-of-{length}", F16, "large") for length in (197, 4093)],
        ("softmax", "rows-of-128256", F32, "medium"),
        ("softmax", "rows-of-1000", F32, "small"),
        ("softmax", "channels-21", F32, "large"),
        ("softmax", "channels-150", F16, "large"),
        ("log_softmax", "rows-of-50257", F16, "large"),
        ("log_softmax", "channels-19", F32, "large"),
    ]:
        pattern, axis = _where(s, what)
        inputs = {"x": s.fit(dtype, pattern, size)}
        compiled = what in ("rows-of-4093", "channels-21")
        yield single(f"softmax/{op}-{what}/{dtype}/{size}", op, inputs, {"axis": axis}, compiled=compiled)
    for length, dtype, size in [
        (768, F16, "large"),
        (96, F32, "large"),
        (1021, F32, "large"),
        (5120, BF16, "large"),
        (768, F32, "small"),
    ]:
        x = s.fit(dtype, (-1, s(length)), size)
        inputs = {"x": x, "scale": Tensor(dtype, x.shape[1:]), "bias": Tensor(dtype, x.shape[1:])}
        yield single(f"softmax/layer_norm-rows-of-{length}/{dtype}/{size}", "layer_norm", inputs, compiled=dtype == F16)


FAMILIES = [reduce, argmax, softmax]
