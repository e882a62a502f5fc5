"""The graphs that the programs in examples/ send."""

from collections.abc import Iterator

from benchmarks.kernels.cells import Cell, Sizes, Tensor, node, single
from benchmarks.kernels.grid.maps import F32, I64, U8


def segmentation(s: Sizes) -> Iterator[Cell]:
    logits = {"logits": Tensor(F32, (s(8, 1), 21, s(64, 32), s(128, 64)))}
    labels = [
        node("large", "resize", {"x": "logits"}, scale=8, mode="linear"),
        node("labels", "argmax", {"x": "large"}, axis=1, dtype=U8),
    ]
    confident = [
        node("best", "max", {"x": "large"}, axis=1, keepdims=True),
        node("shifted", "subtract", {"x1": "large", "x2": "best"}),
        node("odds", "exp", {"x": "shifted"}),
        node("total", "sum", {"x": "odds"}, axis=1),
        node("sure", "less_equal", {"x1": "total", "x2": 6.0}),
        node("out", "where", {"condition": "sure", "x": "labels", "y": 255}),
    ]
    traits = {"bound": "compute", "near_ties": 1e-4, "compiled": True}
    yield Cell("jobs/segmentation", logits, labels + confident, in_torch="segmentation", **traits)
    yield Cell("jobs/segmentation-resize-argmax", logits, labels, **traits)


def graph_learning(s: Sizes) -> Iterator[Cell]:
    nodes, edges, width = s(170_000, 17_000), s(1_200_000, 120_000), 128
    features = Tensor(F32, (nodes, width))
    inputs = {
        "features": features,
        "sources": Tensor(I64, (edges,), "uniform", nodes),
        "targets": Tensor(I64, (edges, 1), "zipf", nodes),
        "strengths": Tensor(F32, (edges, 1), "positive"),
        "weights": Tensor(F32, (width, width)),
    }
    layer = [
        node("neighbours", "gather", {"x": "features", "indices": "sources"}, axis=0),
        node("messages", "multiply", {"x1": "neighbours", "x2": "strengths"}),
        node("sums", "scatter", {"indices": "targets", "updates": "messages"}, function="add", shape=[nodes, width]),
        node("mixed", "matmul", {"x1": "sums", "x2": "weights"}),
        node("out", "relu", {"x": "mixed"}),
    ]
    yield Cell("jobs/graph-layer", inputs, layer, bound="compute", compiled=True)
    batch = s(8192)
    inputs = {
        "data": features,
        "indices": Tensor(I64, (batch, 1), "zipf", nodes),
        "updates": Tensor(F32, (batch, width)),
    }
    yield single(
        "jobs/graph-embedding-update", "scatter", inputs, {"function": "add", "in_place": True}, bound="latency"
    )


def device_check(s: Sizes) -> Iterator[Cell]:
    inputs = {"x": Tensor(F32, (s(4, 2), 16, 2 * s(32), 2 * s(48))), "weight": Tensor(F32, (24, 16, 3, 3))}
    direct = [node("out", "conv2d", {"x": "x", "weight": "weight"}, padding=2, dilation=2)]
    through_batches = [
        node("phases", "space_to_batch", {"x": "x"}, block=[2, 2], paddings=[[2, 2], [2, 2]]),
        node("filtered", "conv2d", {"x": "phases", "weight": "weight"}),
        node("out", "batch_to_space", {"x": "filtered"}, block=[2, 2]),
    ]
    yield Cell("jobs/dilated-conv-direct", inputs, direct, bound="compute")
    yield Cell("jobs/dilated-conv-through-batches", inputs, through_batches, bound="compute")


FAMILIES = [segmentation, graph_learning, device_check]
