"""A fused graph gives the same bits as its nodes run one by one, NaNs included."""

import pytest

from tests import reference
from tests.ops.harness import Runner
from tests.properties import graphs
from tests.properties.effort import for_seeds

counts = pytest.mark.parametrize("count", [3, pytest.param(20, marks=pytest.mark.slow)])


@counts
@pytest.mark.parametrize("style", ["generic", "tuned", "twin"])
def test_in_each_style_of_kernel(on_gpu, style, count):
    runner = Runner(style)

    def check(random):
        runner.check_fused(*graphs.graph(random, random.randint(4, 8), most=random.choice([300, 3000])))

    for_seeds(count * (2 if on_gpu else 1), (style, count), check)


@counts
def test_through_a_server_on_both_sides_of_the_size_that_tuned_kernels_take(gpu, on_gpu, count):
    def check(random):
        inputs, nodes, outputs = graphs.graph(random, random.randint(4, 8), most=200_000)
        fused = gpu.run_graph(inputs, nodes, outputs)
        for name, unfused in reference.evaluate(inputs, nodes, outputs, run=gpu.run).items():
            reference.assert_same_bits(fused[name], unfused, f"{name} of {nodes}:")

    for_seeds(count * (2 if on_gpu else 1), count, check)


def test_validate_predicts_every_output_of_a_graph(gpu):
    def check(random):
        inputs, nodes, outputs = graphs.graph(random, random.randint(2, 16), most=random.choice([300, 40_000]))
        verdict = gpu.validate_graph(inputs, nodes, outputs)
        assert verdict.valid, verdict.errors
        want = reference.evaluate(inputs, nodes, outputs)
        assert {name: (y.dtype, y.shape) for name, y in verdict.outputs.items()} == {
            name: (y.dtype.name, y.shape) for name, y in want.items()
        }

    for_seeds(60, "plans", check)
