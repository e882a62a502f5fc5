"""ONNX's own node cases, through the server, at ONNX's own tolerances."""

import collections
import re
from pathlib import Path

import onnx
import pytest

from tests import reference
from tests.onnx_cases import adapter, selection

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", selection.cases())
def test_node_case(gpu, name):
    case = selection.cases()[name]
    if reason := selection.reason_to_skip(case):
        pytest.skip(reason)
    if name == "resize_downsample_scales_linear_align_corners":
        pytest.importorskip("onnx", "1.24")  # Older versions align the corners of an output of fractional size.
    for inputs, outputs in case.data_sets:
        answers = adapter.run(gpu, case.model, [selection.as_array(x) for x in inputs])
        for got, want in zip(answers, map(selection.as_array, outputs), strict=True):
            reference.assert_close(got, want, case.atol, case.rtol)


def test_the_manual_counts_them():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    counts = collections.Counter(map(selection.reason_to_skip, selection.cases().values()))
    passed = counts.pop(None)
    assert passed >= 450
    if f"onnx {onnx.__version__} " not in page:
        pytest.skip("the manual's counts are for another version of onnx")
    assert f"**{passed} cases pass**" in page
    assert {reason: int(count) for count, reason in re.findall(r"^\| (\d+) \| (.+) \|$", page, re.M)} == counts
