"""Comparisons of arrays. All of them check dtype and shape, and in none does a NaN pass for a number."""

import numpy as np

from tests.reference.numbers import is_float, widened


def _bits(x):
    return np.array(x, order="C").view(f"u{x.dtype.itemsize}")


def _is_nan(x):
    return np.isnan(widened(x))


def ulp_distance(got, want):
    """How many floats apart each pair is: 0 for two NaNs or two zeros, infinite for a NaN and a number."""
    sign = np.uint64(1 << (8 * got.dtype.itemsize - 1))
    with np.errstate(all="ignore"):
        a, b = (np.where(bits >= sign, sign - (bits - sign), sign + bits) for bits in (_bits(got), _bits(want)))
        steps = (np.maximum(a, b) - np.minimum(a, b)).astype(np.float64)
        return np.where(_is_nan(got) | _is_nan(want), np.where(_is_nan(got) & _is_nan(want), 0, np.inf), steps)


def _assert_all(agree, got, want, label):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (
        f"{label} got {got.dtype}{list(got.shape)}, want {want.dtype}{list(want.shape)}"
    )
    with np.errstate(all="ignore"):
        wrong = ~np.asarray(agree(got, want))
    if wrong.any():
        places = [tuple(map(int, place)) for place in np.argwhere(wrong)[:5]]
        shown = "; ".join(f"{list(at)}: got {got[at].item()!r}, want {want[at].item()!r}" for at in places)
        raise AssertionError(f"{label} {wrong.sum()} of {wrong.size} {got.dtype} elements differ: {shown}")


def assert_same_bits(got, want, label="", any_nan=False):
    """With `any_nan`, a NaN may have any sign and payload. -0.0 is never 0.0."""

    def agree(got, want):
        return (_bits(got) == _bits(want)) | (any_nan & _is_nan(got) & _is_nan(want))

    _assert_all(agree, got, want, label)


def assert_within_ulps(got, want, ulps, label=""):
    """Integers and bools must be equal, whatever `ulps` is."""
    _assert_all(lambda a, b: ulp_distance(a, b) <= ulps if is_float(a.dtype) else a == b, got, want, label)


def assert_equal(got, want, label=""):
    """Equal values: NaN equals NaN, and -0.0 equals 0.0."""
    assert_within_ulps(got, want, 0, label)


def assert_close(got, want, atol=0.0, rtol=0.0, ulps=0, label=""):
    """Within `atol + rtol * abs(want)`, or within `ulps`. `atol` may be an array."""

    def agree(got, want):
        if not is_float(got.dtype):
            return got == want
        error = np.abs(widened(got) - widened(want))
        near = np.isfinite(error) & (error <= atol + rtol * np.abs(widened(want)))
        return near | (ulp_distance(got, want) <= ulps)

    _assert_all(agree, got, want, label)
