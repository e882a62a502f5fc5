"""The round-trip benchmark still runs, and its page says what its results say. Nothing here is timed."""

import numpy as np
import pytest

from benchmarks.roundtrip import caller, calls, load, measure, report


def test_the_page_is_made_from_the_raw_results():
    assert report.PAGE.read_text() == report.filled_page(), "run: python -m benchmarks.roundtrip report"


@pytest.mark.slow
def test_callers_and_load_get_checked_answers(server):
    with caller.Caller(calls.farop, server.url) as blocking, caller.Caller(calls.farop_async, server.url) as awaiting:
        records = measure.round_trips([blocking, awaiting], "sigmoid", 1024, rounds=2, seconds=0)
    assert [len(record["ms"]) for record in records] == [2, 2]
    assert load.requests_per_second(load.farop(server.url), connections=2, seconds=0) > 0


@pytest.mark.parametrize("op", ["identity", "sigmoid"])
def test_a_wrong_result_is_never_timed(op):
    with pytest.raises(AssertionError):
        caller.check(op, np.zeros(4, np.float32), np.full(4, np.nan, np.float32))
