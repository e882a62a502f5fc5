"""Shapes that reach each way of launching a fold, shared by the tests of reductions and of normalisers."""

from typing import NamedTuple

import pytest

from farop_service.codegen import fold_cpu, fold_rules
from tests.ops.harness import Runner, operator_graph


class Way(NamedTuple):
    """`style` is `gpu` for the device's own tuned kernels if it is a GPU, else their twins."""

    style: str
    shape: tuple[int, ...]
    axis: int
    entry: str
    launches: int = 1

    def runner(self, monkeypatch):
        if self.launches > 1:
            monkeypatch.setattr(fold_rules, "ONE_LAUNCH_BYTES", 0)
            monkeypatch.setattr(fold_rules, "MAX_SWEEPS", 3)
            monkeypatch.setattr(fold_cpu, "MIN_PART", 1)
            monkeypatch.setattr(fold_cpu, "MIN_STRETCH", 1)
        if self.style == "cpu":
            return Runner("tuned", gpu=False, ptx=0, compute_units=2)
        small = {"tuned_from": 2**62} if self.style == "small" else {}
        style = "tuned" if Runner("tuned").target.gpu else "twin"
        return Runner(style, compute_units=2, max_group_size=64, **small)

    def check(self, monkeypatch, op, inputs, **params):
        runner, params = self.runner(monkeypatch), {"axis": self.axis} | params
        launches = runner.plan(operator_graph(op, inputs, **params)).launches
        assert (launches[0].entry, len(launches)) == (self.entry, self.launches)
        runner.check(op, inputs, **params)


WAYS = {
    "small": Way("small", (3, 37, 5), 1, "fold_columns"),
    "rows": Way("gpu", (11, 96), 1, "fold_rows"),
    "ragged rows": Way("gpu", (5, 4099), 1, "fold_rows"),
    "split rows": Way("gpu", (2, 9001), 1, "fold_rows", 2),
    "tiny rows": Way("gpu", (1001, 3), 1, "fold_tiles"),
    "short rows": Way("gpu", (37, 75), 1, "fold_tiles"),
    "columns": Way("gpu", (3, 21, 80), 1, "fold_columns"),
    "odd columns": Way("gpu", (2, 3, 4099), 1, "fold_columns"),
    "split columns": Way("gpu", (9001, 3), 0, "fold_columns", 2),
    "along": Way("cpu", (7, 1021), 1, "fold_along"),
    "split along": Way("cpu", (1, 9001), 1, "fold_along", 2),
    "across": Way("cpu", (2, 19, 1100), 1, "fold_across"),
    "across rows": Way("cpu", (1100, 3), 1, "fold_across"),
    "split across": Way("cpu", (2001, 3), 0, "fold_across", 2),
}

each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def in_turn(*cases):
    """Each way with one of the cases, and with the others in the slow suite."""
    return [
        pytest.param(
            way, *case, id="-".join([name, *map(str, case)]), marks=() if turn % len(cases) == n else pytest.mark.slow
        )
        for turn, (name, way) in enumerate(WAYS.items())
        for n, case in enumerate(cases)
    ]
