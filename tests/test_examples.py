"""The programs in examples/, against NumPy and as a user runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from examples import device_check, graph_learning, segmentation
from tests import reference

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(server, name, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    return subprocess.run(command, env=os.environ | {"FAROP_URL": server.url}, capture_output=True, text=True)


def test_segmentation_labels_as_numpy_does(gpu):
    logits = segmentation.street_logits(np.random.default_rng(0))[None]
    labels = segmentation.segment(gpu, logits, threshold=0.6)
    large = reference.run("resize", {"x": logits.astype(np.float64)}, scale=8, mode="linear")
    confidence = reference.run("softmax", {"x": large}, axis=1).max(axis=1)
    want = np.where(confidence >= 0.6, large.argmax(axis=1), segmentation.UNSURE).astype(np.uint8)
    clear = abs(confidence - 0.6) > 1e-5
    reference.assert_equal(labels[clear], want[clear])
    assert clear.mean() > 0.999
    assert set(np.unique(labels)) == {*range(10), segmentation.UNSURE}


def test_segmentation_is_one_request_that_never_stores_the_large_logits(start_server):
    server = start_server("--max-memory", "96MiB")
    logits = np.random.default_rng(0).standard_normal((8, 21, 64, 128), np.float32)
    with server.client() as gpu:
        assert segmentation.segment(gpu, logits).shape == (8, 512, 1024)
    server.stop()
    assert server.log.count('"method":"POST"') == 1


def test_segmentation_saves_the_picture_that_the_manual_shows(server, tmp_path):
    done = run_example(server, "segmentation", tmp_path / "labels.png")
    assert done.returncode == 0, done.stderr
    saved, shown = (
        np.asarray(Image.open(path))
        for path in (tmp_path / "labels.png", EXAMPLES.parent / "docs" / "images" / "segmentation.png")
    )
    assert (saved != shown).mean() < 1e-4


@pytest.mark.parametrize("sizes", [(1700, 12_000), pytest.param((170_000, 1_200_000), marks=pytest.mark.slow)], ids=str)
def test_graph_learning_computes_what_numpy_does(gpu, sizes):
    arrays = graph_learning.random_graph(*sizes)
    graph = graph_learning.Graph(*map(gpu.put, arrays))
    hidden = graph_learning.layer(gpu, graph)
    columns = (column[arrays.sources] * arrays.strengths[:, 0] for column in arrays.features.T.astype(np.float64, "C"))
    sums = np.stack([np.bincount(arrays.targets[:, 0], column, sizes[0]) for column in columns], axis=1)
    want = np.maximum(sums @ arrays.weights, 0)
    reference.assert_close(hidden.numpy(), want.astype(np.float32), atol=1e-4)
    reference.assert_same_bits(graph_learning.layer(gpu, graph).numpy(), hidden.numpy())

    batch = np.random.default_rng(1).integers(0, sizes[0], 1000)
    graph_learning.learn(gpu, graph, hidden, batch, rate=0.1)
    updated = arrays.features.astype(np.float64)
    np.add.at(updated, batch, 0.1 * (want[batch] - updated[batch]))
    reference.assert_close(graph.features.numpy(), updated.astype(np.float32), atol=1e-4)


@pytest.mark.slow
def test_graph_learning_gives_the_same_bits_twice(server):
    done = run_example(server, "graph_learning")
    assert done.returncode == 0, done.stderr
    first, second = re.findall(r"embeddings (\w+)", done.stdout)
    assert first == second


def test_both_dilated_convolutions_are_numpys(gpu):
    x, weight = device_check.sample()
    want = reference.run("conv2d", {"x": x, "weight": weight}, padding=2, dilation=2)
    for got in device_check.both_ways(gpu, x, weight):
        reference.assert_equal(got, want)


def test_the_device_check_passes_only_on_the_device_asked_for(server, gpu, on_gpu):
    right, wrong = ("gpu", "cpu") if on_gpu else ("cpu", "gpu")
    for wanted in (right, gpu.device()["name"][-4:]):
        assert run_example(server, "device_check", wanted).stdout.startswith("ok")
    for wanted in (wrong, "no such card"):
        done = run_example(server, "device_check", wanted)
        assert done.returncode == 1
        assert f"asked for {wanted}" in done.stderr
