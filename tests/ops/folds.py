"""Shapes that reach each way of launching a fold, shared by the tests of reductions and of normalisers."""

import math
from typing import NamedTuple

import pytest

from farop_service.codegen import fold_cpu, fold_rules
from tests.ops.harness import Runner, operator_graph


class Way(NamedTuple):
    """`style` is `cpu`, or the size of tensor whose GPU kernels to use. Other devices run their twins."""

    style: str
    shape: tuple[int, ...]
    axis: int
    entry: str
    launches: int = 1

    def runner(self, monkeypatch):
        if self.launches > 1:
            monkeypatch.setattr(fold_rules, "ONE_LAUNCH_BYTES", 0)
            monkeypatch.setattr(fold_rules, "MAX_SWEEPS", 1)
            monkeypatch.setattr(fold_cpu, "MIN_PART", 1)
            monkeypatch.setattr(fold_cpu, "MIN_STRETCH", 1)
        if self.style == "cpu":
            return Runner("tuned", gpu=False, ptx=0, compute_units=2)
        tuned_from = {"small": 2**62, "modest": math.prod(self.shape), "large": 0}[self.style]
        style = "tuned" if Runner("tuned").target.gpu else "twin"
        return Runner(style, compute_units=2, max_group_size=64, tuned_from=tuned_from)

    def check(self, monkeypatch, op, inputs, **params):
        runner, params = self.runner(monkeypatch), {"axis": self.axis} | params
        launches = runner.plan(operator_graph(op, inputs, **params)).launches
        assert (launches[0].entry, len(launches)) == (self.entry, self.launches)
        runner.check(op, inputs, **params)


WAYS = {
    "small": Way("small", (3, 37, 5), 1, "fold_columns"),
    "small and long": Way("small", (2, 600, 3), 1, "fold_rows"),
    "modest rows": Way("modest", (9, 203), 1, "fold_rows"),
    "modest short rows": Way("modest", (131, 19), 1, "fold_tiles"),
    "rows": Way("large", (11, 96), 1, "fold_rows"),
    "ragged rows": Way("large", (5, 4099), 1, "fold_rows"),
    "split rows": Way("large", (2, 17011), 1, "fold_rows", 2),
    "tiny rows": Way("large", (1001, 3), 1, "fold_tiles"),
    "short rows": Way("large", (37, 37), 1, "fold_tiles"),
    "columns": Way("large", (3, 21, 80), 1, "fold_columns"),
    "odd columns": Way("large", (2, 3, 4099), 1, "fold_columns"),
    "split columns": Way("large", (9001, 3), 0, "fold_columns", 2),
    "along": Way("cpu", (7, 1021), 1, "fold_along"),
    "split along": Way("cpu", (1, 9001), 1, "fold_along", 2),
    "across": Way("cpu", (2, 19, 1100), 1, "fold_across"),
    "across rows": Way("cpu", (1100, 3), 1, "fold_across"),
    "split across": Way("cpu", (2001, 3), 0, "fold_across", 2),
}

each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def in_turn(*cases, period=None):
    """Every way with every case. Each case is quick for one way in `period`, and slow for the others."""
    period = period or len(cases)
    return [
        pytest.param(way, *case, id="-".join([name, *case]), marks=() if turn % period == n else pytest.mark.slow)
        for turn, (name, way) in enumerate(WAYS.items())
        for n, case in enumerate(cases)
    ]
