"""Every operator agrees with its reference on random shapes, dtypes and parameters, in every style of kernel."""

import pytest

from tests import reference
from tests.ops.harness import Runner
from tests.properties import graphs
from tests.properties.effort import for_seeds


@pytest.mark.slow
@pytest.mark.parametrize("style", ["generic", "tuned", "twin"])
@pytest.mark.parametrize("op", sorted(reference.OPERATORS))
def test_an_operator_agrees_with_its_reference(on_gpu, op, style):
    runner = Runner(style)

    def check(random):
        inputs, params = graphs.call(random, op, most=random.choice([300, 3000, 40_000]))
        runner.check(op, inputs, **params)

    for_seeds(6 if on_gpu else 3, (op, style), check)
