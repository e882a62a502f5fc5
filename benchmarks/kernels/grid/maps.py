"""Elementwise operators, chains of them, layout, gather and scatter."""

from collections.abc import Iterator

from benchmarks.kernels.cells import Cell, Sizes, Step, Tensor, chain, node, single

F32, F16, BF16, U8, I64 = "float32", "float16", "bfloat16", "uint8", "int64"


def elementwise(s: Sizes) -> Iterator[Cell]:
    for op, dtype, size in [
        *[("sigmoid", F32, size) for size in ("tiny", "small", "medium", "large", "huge")],
        *[(op, F16, "large") for op in ("sigmoid", "gelu", "tanh", "relu")],
        *[(op, F32, "large") for op in ("exp", "log", "erf", "gelu", "round")],
        *[(op, F32, "medium") for op in ("sqrt", "floor")],
        ("ceil", F16, "small"),
        ("negative", I64, "large"),
        ("abs", BF16, "medium"),
        ("logical_not", "bool", "large"),
    ]:
        x = s.fit(dtype, (-1, s(1021)), size, "positive" if op in ("log", "sqrt") else "normal")
        yield single(f"elementwise/{op}/{dtype}/{size}", op, {"x": x}, compiled=(op, dtype) == ("gelu", F16))
    for op, dtype, size in [
        ("add", F32, "large"),
        ("add", U8, "large"),
        ("subtract", F16, "tiny"),
        ("multiply", I64, "large"),
        ("divide", F16, "large"),
        ("power", F32, "large"),
        ("maximum", U8, "medium"),
        ("minimum", F32, "small"),
        ("less", F32, "large"),
        ("less_equal", F16, "medium"),
        ("greater", U8, "large"),
        ("greater_equal", F32, "medium"),
        ("equal", I64, "large"),
        ("not_equal", U8, "small"),
        ("logical_and", "bool", "large"),
        ("logical_or", "bool", "medium"),
        ("logical_xor", "bool", "small"),
    ]:
        x = s.fit(dtype, (-1, s(1021)), size, "positive" if op in ("divide", "power") else "normal")
        yield single(f"elementwise/{op}/{dtype}/{size}", op, {"x1": x, "x2": x})
    for what, op, dtype, pattern, kept in [
        ("row", "add", F16, (-1, s(4093)), (1,)),
        ("column", "divide", F32, (-1, s(1021)), (0,)),
        ("column-of-21", "subtract", F16, (-1, 21), (0,)),
        ("19-channels-nchw", "multiply", F32, (-1, 19, s(127), s(255)), (1,)),
        ("3-channels-nhwc", "subtract", F32, (-1, s(223), s(223), 3), (3,)),
        ("3-channels-nhwc", "minimum", U8, (-1, s(223), s(223), 3), (3,)),
    ]:
        x = s.fit(dtype, pattern)
        other = Tensor(dtype, tuple(n if axis in kept else 1 for axis, n in enumerate(x.shape)), "positive")
        yield single(f"elementwise/{op}-{what}/{dtype}/large", op, {"x1": x, "x2": other}, compiled=what == "row")
    x = s.fit(F32, (-1, s(4093)))
    outer = {"x1": Tensor(F32, (x.shape[0], 1)), "x2": Tensor(F32, x.shape[1:])}
    yield single("elementwise/multiply-outer/float32/large", "multiply", outer)
    yield single("elementwise/where/float32/large", "where", {"condition": Tensor("bool", x.shape), "x": x, "y": x})
    clip = node("out", "clip", {"x": "x", "min": 16, "max": 235})
    yield Cell("elementwise/clip/uint8/large", {"x": s.fit(U8, (-1, s(1021)))}, [clip])
    for dtype, to in [(F32, F16), (F16, F32), (F32, BF16), (U8, F32), (I64, F32), (F32, "int32")]:
        yield single(f"elementwise/cast-to-{to}/{dtype}/large", "cast", {"x": s.fit(dtype, (-1, s(1021)))}, {"to": to})


def fused(s: Sizes) -> Iterator[Cell]:
    cheap: list[Step] = [("multiply", 1.5), ("add", 0.25), "relu", ("subtract", 1.0), "abs", "negative"]
    cheap += [("maximum", -2.0), ("multiply", 0.5)]
    for length, dtype, size in [(2, F32, "large"), (4, F32, "large"), (8, F32, "large"), (8, F16, "large")]:
        x = s.fit(dtype, (-1, s(1021)), size)
        yield chain(f"fused/chain-of-{length}/{dtype}/{size}", {"x": x}, cheap[:length], compiled=True)
    yield chain("fused/chain-of-8/float32/small", {"x": s.fit(F32, (-1, s(1021)), "small")}, cheap, compiled=True)
    twice: list[Step] = ["sigmoid", "sigmoid", ("cast", {"to": F16})]
    yield chain("fused/sigmoid-sigmoid-cast/float32/large", {"x": s.fit(F32, (-1, s(1021)))}, twice, compiled=True)
    image = {"x": s.fit(U8, (-1, s(223), s(223), 3)), "mean": Tensor(F32, (3,)), "gain": Tensor(F32, (3,))}
    steps: list[Step] = [("cast", {"to": F32}), ("subtract", "mean"), ("multiply", "gain")]
    steps += [("transpose", {"axes": [0, 3, 1, 2]}), ("cast", {"to": F16})]
    yield chain("fused/normalise-to-nchw/uint8/large", image, steps, compiled=True)
    steps = [("cast", {"to": F32}), ("batch_to_space", {"block": [2, 2]}), "sigmoid"]
    steps += [("argmin", {"axis": 1, "dtype": I64})]
    x = s.fit(F16, (-1, 21, s(63), s(127)), multiple=4)
    yield chain("fused/cast-batch_to_space-sigmoid-argmin/float16/large", {"x": x}, steps, compiled=True)
    x = s.fit(F32, (-1, s(769)))
    steps = [("subtract", "other"), "abs", ("sum", {"axis": 1})]
    yield chain("fused/l1-distance/float32/large", {"x": x, "other": x}, steps, compiled=True)


def layout(s: Sizes) -> Iterator[Cell]:
    def move(what: str, x: Tensor, size: str = "large", compiled: bool = False, **params: object) -> Cell:
        return single(f"layout/{what}/{x.dtype}/{size}", what.partition("-")[0], {"x": x}, params, compiled=compiled)

    for dtype in (F32, F16):
        x = s.fit(dtype, (-1, 19, s(63), s(127)), multiple=4)
        yield move("batch_to_space-nchw", x, compiled=dtype == F32, block=[2, 2])
        x = s.fit(dtype, (-1, s(63), s(65), 21), multiple=4)
        yield move("batch_to_space-nhwc", x, block=[2, 2], layout="nhwc")
    x = s.fit(U8, (-1, 3, s(85), s(171)), multiple=9)
    yield move("batch_to_space-cropped", x, block=[3, 3], crops=[[1, 0], [0, 2]])
    x = s.fit(F32, (-1, 19, 2 * s(63), 2 * s(127)))
    yield move("space_to_batch-nchw", x, block=[2, 2], paddings=[[2, 2], [2, 2]])
    yield move("depth_to_space-crd", s.fit(F16, (-1, 27, s(135), s(241))), blocksize=3, mode="crd")
    yield move("depth_to_space-nhwc", s.fit(F32, (-1, s(67), s(61), 84)), blocksize=2, layout="nhwc")
    yield move("space_to_depth-nchw", s.fit(F32, (-1, 3, 2 * s(161), 2 * s(159))), blocksize=2)
    for dtype, size in [(F32, "large"), (F16, "large"), (U8, "large"), (I64, "medium"), (F32, "small")]:
        x = s.fit(dtype, (-1, s(8191, 2039) if size == "large" else s(251)), size)
        yield move("transpose-matrix", x, size, compiled=dtype == F16)
    yield move("transpose-21-to-nhwc", s.fit(F32, (-1, 21, s(127), s(255))), axes=[0, 2, 3, 1])
    yield move("transpose-150-to-nchw", s.fit(F16, (-1, s(65), s(63), 150)), axes=[0, 3, 1, 2])
    yield move("transpose-3-to-nchw", s.fit(U8, (-1, s(479), s(641), 3)), axes=[0, 3, 1, 2])
    yield move("transpose-heads", s.fit(F16, (-1, s(577), 12, 64)), axes=[0, 2, 1, 3])
    yield move("reshape", s.fit(F32, (-1, s(1021)), "medium"), "medium", shape=[-1])
    yield move("slice-crop", s.fit(F32, (-1, 3, s(257), s(259))), starts=[1, 3], ends=[-1, -2], axes=[2, 3])
    yield move("slice-every-second", s.fit(F16, (-1, s(4093))), starts=[1], ends=[None], axes=[1], steps=[2])
    for mode, dtype in [("constant", F32), ("reflect", F16), ("edge", F32)]:
        x = s.fit(dtype, (-1, 19, s(127), s(255)))
        yield move(f"pad-{mode}", x, pad_width=[[0, 0], [0, 0], [3, 3], [3, 3]], mode=mode)
    rows, width = s.fit(F32, (-1, s(1021))).shape
    yield move("broadcast_to", Tensor(F32, (1, width)), shape=[rows, width])
    for what, dtype, pattern, axis, others in [
        ("first-axis", I64, (-1, s(1021)), 0, (s(77),)),
        ("channels", F16, (-1, 150, s(63), s(65)), 1, (19, 3)),
        ("last-axis", F32, (-1, 21), 1, (3,)),
    ]:
        x = s.fit(dtype, pattern)
        parts = [x, *(Tensor(dtype, (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in others)]
        inputs = {f"x{number}": part for number, part in enumerate(parts)}
        yield single(f"layout/concatenate-{what}/{dtype}/large", "concatenate", inputs, {"axis": axis})


def _bound(row: Tensor) -> str:
    return "memory" if row.nbytes >= 128 else "latency"


def gather(s: Sizes) -> Iterator[Cell]:
    for fill, row, dtype, size in [
        *[(fill, 128, F32, "large") for fill in ("uniform", "zipf", "sorted", "equal")],
        *[(fill, 1, F32, "medium") for fill in ("uniform", "zipf")],
        ("uniform", 512, F16, "large"),
        ("zipf", s(301), F16, "large"),
        ("uniform", s(37), F32, "large"),
        ("uniform", 3, F32, "medium"),
        ("sorted", 4, I64, "large"),
        ("uniform", s(100), U8, "small"),
    ]:
        table = s.fit(dtype, (-1, row), size)
        indices = Tensor(I64, table.shape[:1], fill, table.shape[0])
        # Skewed indices name few rows, which stay in the cache.
        read_bytes = indices.nbytes + (0 if fill in ("zipf", "equal") else table.nbytes)
        traits = {"bound": _bound(Tensor(dtype, (row,))), "read_bytes": read_bytes}
        inputs = {"x": table, "indices": indices}
        yield single(f"gather/{fill}-rows-of-{row}/{dtype}/{size}", "gather", inputs, {"axis": 0}, **traits)
    x = s.fit(F32, (-1, s(1021)))
    inputs = {"x": x, "indices": Tensor(I64, x.shape[1:], "uniform", x.shape[1])}
    yield single("gather/uniform-columns/float32/large", "gather", inputs, {"axis": 1}, bound="latency")


def scatter(s: Sizes) -> Iterator[Cell]:
    for function, fill, row, dtype, size in [
        *[("add", fill, 128, F32, "large") for fill in ("uniform", "zipf", "sorted", "equal")],
        *[("add", fill, 1, F32, "medium") for fill in ("uniform", "zipf", "sorted", "equal")],
        ("add", "uniform", 1, F32, "large"),
        ("add", "uniform", 512, F16, "large"),
        ("add", "zipf", 32, F32, "large"),
        ("add", "uniform", s(47), F32, "large"),
        ("add", "uniform", 3, F32, "medium"),
        ("add", "zipf", 4, I64, "medium"),
        ("add", "uniform", 64, F32, "small"),
        ("max", "uniform", 64, F32, "large"),
        ("update", "unique", 256, F16, "large"),
        ("update", "unique", 1, U8, "medium"),
    ]:
        updates = s.fit(dtype, (-1, row), size)
        count = updates.shape[0]
        slots = count + count // 3 if fill == "unique" else count // 2 + 1
        inputs = {"data": Tensor(dtype, (slots, row)), "indices": Tensor(I64, (count, 1), fill, slots)}
        name = f"scatter/{function}-{fill}-rows-of-{row}/{dtype}/{size}"
        bound = _bound(Tensor(dtype, (row,)))
        yield single(name, "scatter", inputs | {"updates": updates}, {"function": function}, bound=bound)
    updates, slots = s.fit(F32, (-1, 128)), s(1021)
    inputs = {"indices": Tensor(I64, (updates.shape[0], 1), "uniform", slots), "updates": updates}
    params = {"function": "add", "shape": [slots, 128]}
    yield single("scatter/add-few-slots-rows-of-128/float32/large", "scatter", inputs, params)


FAMILIES = [elementwise, fused, layout, gather, scatter]
