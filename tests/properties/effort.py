"""How many examples the properties get. Most compile a kernel, and on a CPU that takes a few tenths of a second.

PROPERTY_EFFORT=20 in the environment multiplies every count, for a deep run.
"""

import os
import random

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

EFFORT = int(os.environ.get("PROPERTY_EFFORT", "1"))


def for_seeds(examples, salt, check):
    """Calls `check` with that many seeded random.Random. Tests with different salts see different draws."""

    # A seed has no simpler form to shrink to, and each try would compile.
    @settings(
        max_examples=examples * EFFORT,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32))
    def holds(seed):
        check(random.Random(f"{salt} {seed}"))

    holds()
