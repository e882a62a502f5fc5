"""Validate says valid exactly when run accepts, and predicts the output."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import farop
from tests import reference
from tests.properties import graphs
from tests.properties.effort import EFFORT, for_seeds

every_operator = pytest.mark.parametrize("op", sorted(reference.OPERATORS))


def predicted(verdict):
    assert verdict.valid, verdict.errors
    return verdict.outputs["y"].dtype, verdict.outputs["y"].shape


def damaged(random, inputs, params):
    """The call with one thing changed. Often it is invalid then, and often only just."""
    inputs, params = dict(inputs), dict(params)
    name = random.choice([name for name, x in inputs.items() if isinstance(x, np.ndarray)])
    x = inputs[name]
    change = random.choice(["dtype", "size", "rank", "missing", *["parameter"] * 3 * bool(params)])
    if change == "dtype":
        inputs[name] = np.ones(x.shape, random.choice(reference.DTYPES))
    elif change == "size" and x.ndim:
        shape, axis = list(x.shape), random.randrange(x.ndim)
        shape[axis] = random.choice([0, 1, shape[axis] + 1])
        inputs[name] = np.ones(shape, x.dtype)
    elif change == "rank":
        inputs[name] = np.ones(random.choice([x.shape[1:], (2, *x.shape)]), x.dtype)
    elif change == "parameter":
        key = random.choice(sorted(params))
        params[key] = nudged(random, params[key])
    else:
        del inputs[name]
    return inputs, params


def nudged(random, value):
    if isinstance(value, list) and value:
        at = random.randrange(len(value))
        return random.choice(
            [value[1:], [*value, value[0]], *[[*value[:at], nudged(random, value[at]), *value[at + 1 :]]] * 3]
        )
    if type(value) is int:
        return random.choice([0, -1, value + 1, -value - 2, 9])
    return not value if isinstance(value, bool) else random.choice(["unheard of", 7])


def test_every_operator_has_a_reference(gpu):
    assert {entry["name"] for entry in gpu.ops()} == set(reference.OPERATORS)


@every_operator
def test_validate_predicts_the_output(gpu, op):
    @settings(max_examples=15 * EFFORT, derandomize=True, deadline=None, database=None)
    @given(st.randoms(use_true_random=False))
    def holds(random):
        inputs, params = graphs.call(random, op, most=300)
        want = reference.run(op, inputs, **params)
        assert predicted(gpu.validate(op, inputs, **params)) == (want.dtype.name, want.shape)

    holds()


@every_operator
def test_validate_and_run_agree(gpu, on_gpu, op):
    compiles_left = (6 if on_gpu else 1) * EFFORT

    def check(random):
        nonlocal compiles_left
        inputs, params = damaged(random, *graphs.call(random, op, most=300))
        verdict = gpu.validate(op, inputs, **params)
        if not verdict.valid:
            with pytest.raises(farop.Invalid) as refusal:
                gpu.run(op, inputs, **params)
            assert [fault["message"] for fault in refusal.value.details] == [fault.message for fault in verdict.errors]
            return
        try:
            want = reference.run(op, inputs, **params)
        except IndexError:  # Validate does not see the values of indices.
            assert op in ("gather", "scatter")
            with pytest.raises(farop.Invalid, match="out of range"):
                gpu.run(op, inputs, **params)
            return
        assert predicted(verdict) == (want.dtype.name, want.shape)
        if compiles_left:
            compiles_left -= 1
            reference.check(op, gpu.run(op, inputs, **params), inputs, **params)

    for_seeds(20, op, check)
