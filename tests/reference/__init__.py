"""NumPy references for every operator: computed in float64, rounded once, and sharing no code with the product."""

from tests.reference.accuracy import check
from tests.reference.compare import assert_close, assert_equal, assert_same_bits, assert_within_ulps, ulp_distance
from tests.reference.evaluation import OPERATORS, evaluate, run
from tests.reference.numbers import DTYPES, FLOATS, INTEGERS, is_float, rounded

__all__ = [
    "DTYPES",
    "FLOATS",
    "INTEGERS",
    "OPERATORS",
    "assert_close",
    "assert_equal",
    "assert_same_bits",
    "assert_within_ulps",
    "check",
    "evaluate",
    "is_float",
    "rounded",
    "run",
    "ulp_distance",
]
