"""The judge is judged too: comparisons must be able to fail, and rounding must happen once."""

import numpy as np
import pytest

from tests import reference

COMPARISONS = [
    reference.assert_same_bits,
    reference.assert_equal,
    lambda got, want: reference.assert_within_ulps(got, want, 4),
    lambda got, want: reference.assert_close(got, want, atol=1e-3, rtol=1e-3, ulps=1),
]


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("dtype", reference.FLOATS)
def test_comparisons_refuse_what_is_wrong(compare, dtype):
    right = np.array([1, np.nan, np.inf], dtype)
    compare(right.copy(), right)
    wrong = [np.array(values, dtype) for values in ([np.nan] * 2 + [np.inf], [1, 1, np.inf], [1, np.nan, 1])]
    for got in [*wrong, right * right.dtype.type(2), right[None], right.astype(np.complex64)]:
        with pytest.raises(AssertionError):
            compare(got, right)


@pytest.mark.parametrize("dtype", reference.FLOATS)
def test_ulps_are_counted_across_zero(dtype):
    bits = np.array([0, 1, 2], f"u{np.dtype(dtype).itemsize}")
    tiny = bits.view(dtype)
    assert reference.ulp_distance(tiny, -tiny).tolist() == [0, 2, 4]


def test_check_refuses_a_sum_that_lost_a_term():
    x = np.random.default_rng(0).uniform(1, 2, 10_000).astype(np.float32)
    reference.check("sum", x.sum(), {"x": x})
    with pytest.raises(AssertionError):
        reference.check("sum", x[1:].sum(), {"x": x})


@pytest.mark.parametrize(
    ("value", "nearest"),
    [(1 + 2**-8 + 2**-40, 1 + 2**-7), (1 + 2**-8, 1), (2**60 + 2**52 + 1, 2**60 + 2**53), (1e300, np.inf)],
)
def test_bfloat16_is_rounded_once(value, nearest):
    assert float(reference.rounded(np.array(value), "bfloat16")) == nearest
