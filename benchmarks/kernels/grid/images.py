"""resize, pooling, conv2d and matmul."""

from collections.abc import Iterator

from benchmarks.kernels.cells import Cell, Sizes, Tensor, node, single
from benchmarks.kernels.grid.maps import BF16, F16, F32, U8


def _image(layout: str, batch: int, channels: int, height: int, width: int) -> tuple[int, ...]:
    return (batch, channels, height, width) if layout == "nchw" else (batch, height, width, channels)


def resize(s: Sizes) -> Iterator[Cell]:
    for mode, scale, layout, channels, dtype, size in [
        ("linear", 2, "nchw", 19, F32, "large"),
        ("linear", 8, "nchw", 21, F32, "large"),
        ("linear", 4, "nchw", 150, F16, "large"),
        ("linear", 1.7, "nhwc", 3, F32, "large"),
        ("linear", 2, "nhwc", 150, F16, "large"),
        ("linear", 0.6, "nchw", 3, F32, "large"),
        ("linear", 2, "nchw", 3, F32, "medium"),
        ("nearest", 2, "nchw", 19, F16, "large"),
        ("nearest", 3, "nhwc", 3, U8, "large"),
    ]:
        height, width = round(s(255, 127) / scale), round(s(509, 191) / scale)
        new = [round(height * scale), round(width * scale)]
        larger = max([height, width], new)
        batch = s.fit(dtype, _image(layout, -1, channels, *larger), size).shape[0]
        params = {"size": new, "mode": mode, "layout": layout}
        if mode == "nearest":
            params |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        inputs = {"x": Tensor(dtype, _image(layout, batch, channels, height, width))}
        name = f"resize/{mode}-by-{scale}-{channels}-{layout}/{dtype}/{size}"
        yield single(name, "resize", inputs, params, compiled=scale == 8)


def pool(s: Sizes) -> Iterator[Cell]:
    for op, window, stride, layout, channels, dtype, size in [
        ("max_pool2d", 3, 2, "nchw", 64, F32, "large"),
        ("max_pool2d", 2, 2, "nchw", 19, F16, "large"),
        ("max_pool2d", 3, 2, "nhwc", 64, F16, "large"),
        ("max_pool2d", 3, 1, "nhwc", 21, F32, "large"),
        ("max_pool2d", 2, 2, "nchw", 3, F32, "small"),
        ("avg_pool2d", 3, 1, "nchw", 21, F32, "large"),
        ("avg_pool2d", 2, 2, "nhwc", 150, F16, "large"),
        ("avg_pool2d", 7, 7, "nchw", 3, F32, "medium"),
    ]:
        x = s.fit(dtype, _image(layout, -1, channels, s(113), s(111)), size)
        params = {"kernel_shape": window, "strides": stride, "pads": int(window == 3), "layout": layout}
        name = f"pool/{op}-{window}x{window}-stride-{stride}-{channels}-{layout}/{dtype}/{size}"
        yield single(name, op, {"x": x}, params, compiled=(channels, dtype) == (64, F32))


def depthwise(s: Sizes) -> Iterator[Cell]:
    for window, stride, layout, channels, dtype, size in [
        (3, 1, "nchw", 150, F32, "large"),
        (3, 2, "nchw", 96, F16, "large"),
        (3, 1, "nhwc", 144, F16, "large"),
        (3, 1, "nhwc", 21, F32, "large"),
        (5, 1, "nchw", 19, F32, "medium"),
        (7, 1, "nhwc", 96, F16, "medium"),
    ]:
        x = s.fit(dtype, _image(layout, -1, channels, s(57), s(55)), size)
        inputs = {"x": x, "weight": Tensor(dtype, (channels, 1, window, window)), "bias": Tensor(dtype, (channels,))}
        params = {"stride": stride, "padding": window // 2, "groups": channels, "layout": layout}
        name = f"depthwise/{window}x{window}-stride-{stride}-{channels}-{layout}/{dtype}/{size}"
        yield single(name, "conv2d", inputs, params, bound="memory" if window == 3 else "compute")


def conv(s: Sizes) -> Iterator[Cell]:
    for window, stride, dilation, channels, filters, side, layout, dtype in [
        (3, 1, 1, 64, 64, 56, "nchw", F32),
        (3, 1, 1, 128, 128, 28, "nhwc", F32),
        (7, 2, 1, 3, 64, 224, "nchw", F32),
        (1, 1, 1, 256, 150, 57, "nchw", F32),
        (3, 1, 2, 19, 21, 127, "nchw", F32),
        (3, 1, 1, 128, 128, 56, "nhwc", F16),
    ]:
        x = Tensor(dtype, _image(layout, s(32, 2), channels, s(side), s(side)))
        inputs = {"x": x, "weight": Tensor(dtype, (filters, channels, window, window))}
        params = {"stride": stride, "padding": window // 2 * dilation, "dilation": dilation, "layout": layout}
        name = f"conv/{window}x{window}-{channels}-to-{filters}-{layout}/{dtype}"
        yield single(name, "conv2d", inputs, params, bound="compute")


def matmul(s: Sizes) -> Iterator[Cell]:
    def square(size: int, on_cpu: int) -> tuple[int, ...]:
        return tuple(s(size, on_cpu, multiple=8) for _ in range(3))

    for what, batch, (m, k, n), dtypes in [
        ("square", (), square(4096, 768), (F32, F16, BF16)),
        ("square-small", (), square(1024, 256), (F32, F16)),
        ("primes", (), (s(4093, 761), s(2039, 509), s(3001, 601)), (F32, F16)),
        ("feed-forward", (), (s(6304, 394), s(768, multiple=8), s(3072, 1024, multiple=8)), (F32, F16)),
        ("attention", (s(384, 24),), (s(197), 64, s(197)), (F32, F16)),
        ("deep", (), (s(96), s(100003, 10007), s(150)), (F32,)),
        ("one-row", (), (1, s(4096, 2048, multiple=8), s(11008, 2048, multiple=8)), (F32, F16)),
    ]:
        for dtype in dtypes:
            inputs = {"x1": Tensor(dtype, (*batch, m, k)), "x2": Tensor(dtype, (*batch, k, n))}
            yield single(f"matmul/{what}/{dtype}", "matmul", inputs, bound="compute")
    nodes = [
        node("product", "matmul", {"x1": "x", "x2": "weight"}),
        node("biased", "add", {"x1": "product", "x2": "bias"}),
        node("out", "relu", {"x": "biased"}),
    ]
    for what, (m, k, n) in [
        ("tall", (s(170000, 17000), 128, 128)),
        ("21-classes", (s(262147, 16411), 64, 21)),
        ("16-rows", (16, s(4096, 1024, multiple=8), s(4096, 1024, multiple=8))),
    ]:
        inputs = {"x": Tensor(F32, (m, k)), "weight": Tensor(F32, (k, n)), "bias": Tensor(F32, (n,))}
        yield Cell(f"matmul/bias-relu-{what}/{F32}", inputs, nodes, bound="compute", in_torch="dense_layer")


FAMILIES = [resize, pool, depthwise, conv, matmul]
