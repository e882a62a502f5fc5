"""A layer of a graph network, and an update of its embeddings, on a graph that stays on the device.

    python examples/graph_learning.py

It uses the server at FAROP_URL, or starts one. Sums over edges come out with the same bits on every run.
"""

import hashlib
import os
from typing import Any, NamedTuple

import numpy as np

import farop


class Graph(NamedTuple):
    """Arrays at first, and Tensors once they are on the device."""

    features: Any
    sources: Any
    targets: Any
    strengths: Any
    weights: Any


def random_graph(nodes: int = 170_000, edges: int = 1_200_000, width: int = 128) -> Graph:
    """As in a citation graph, a few nodes get much of the traffic: the nth busiest gets 1/n as much as the first."""
    rng = np.random.default_rng(0)
    targets = rng.permutation(nodes)[((nodes + 1) ** rng.random(edges) - 1).astype(int)]
    return Graph(
        features=rng.standard_normal((nodes, width), np.float32),
        sources=rng.integers(0, nodes, edges),
        targets=targets[:, None],
        strengths=(1 / np.sqrt(np.bincount(targets)[targets, None])).astype(np.float32),
        weights=rng.standard_normal((width, width), np.float32) / width**0.5,
    )


def layer(gpu: farop.Client, graph: Graph) -> farop.Tensor:
    """Each node's weighted sum of its neighbours, through a dense layer. The messages are never stored."""
    messages = graph.features[graph.sources] * graph.strengths
    sums = gpu.scatter(indices=graph.targets, updates=messages, function="add", shape=graph.features.shape)
    return gpu.relu(sums @ graph.weights).keep()


def learn(gpu: farop.Client, graph: Graph, hidden: farop.Tensor, batch: np.ndarray, rate: float = 0.1) -> None:
    """Moves the embeddings of a batch of nodes towards the layer's output. Only their rows are touched."""
    steps = (hidden[batch] - graph.features[batch]) * rate
    gpu.scatter(graph.features, batch[:, None], steps, function="add", in_place=True)


def main() -> None:
    arrays = random_graph()
    batch = np.random.default_rng(1).integers(0, len(arrays.features), 8192)
    with farop.Client() if "FAROP_URL" in os.environ else farop.local() as gpu:
        for run in (1, 2):
            graph = Graph(*map(gpu.put, arrays))
            hidden = layer(gpu, graph)
            layer_ms = gpu.last_timing["device_ms"]
            learn(gpu, graph, hidden, batch)
            update_ms = gpu.last_timing["device_ms"]
            digest = hashlib.sha256(graph.features.numpy()).hexdigest()[:16]
            print(f"run {run}: layer {layer_ms:.3f} ms, update {update_ms:.3f} ms on the device; embeddings {digest}")


if __name__ == "__main__":
    main()
