"""The measurements. Contenders take turns in short rounds, so that a noisy moment hurts them alike."""

import statistics
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.roundtrip import load
from benchmarks.roundtrip.caller import Caller

KIB, MIB, GIB = 2**10, 2**20, 2**30
Record = dict[str, Any]

_CALLS_PER_ROUND = 200


def round_trips(callers: Sequence[Caller], op: str, nbytes: int, rounds: int, seconds: float) -> list[Record]:
    for caller in callers:
        caller.ask("prepare", op=op, nbytes=nbytes)
        caller.ask("time", seconds=seconds / 4, most=_CALLS_PER_ROUND)
    replies: dict[Caller, list[Any]] = {caller: [] for caller in callers}
    for number in range(rounds):
        for caller in reversed(callers) if number % 2 else callers:
            replies[caller].append(caller.ask("time", seconds=seconds, most=_CALLS_PER_ROUND))
    for caller in callers:
        caller.ask("finish")
    records = [{"caller": caller.name, "op": op, "nbytes": nbytes, **_merged(replies[caller])} for caller in callers]
    _log(f"{op} {nbytes}", {record["caller"]: statistics.median(record["ms"]) for record in records})
    return records


def rates(targets: Mapping[str, load.Target], connections: int, rounds: int, seconds: float) -> list[Record]:
    measured: dict[str, list[int]] = {name: [] for name in targets}
    for target in targets.values():
        load.requests_per_second(target, connections, seconds / 4)
    for _ in range(rounds):
        for name, target in targets.items():
            measured[name].append(round(load.requests_per_second(target, connections, seconds)))
    _log(f"requests a second, {connections} connections", {name: statistics.median(measured[name]) for name in targets})
    return [{"server": name, "connections": connections, "per_second": measured[name]} for name in targets]


def fairness(small: Caller, streaming: Caller, compiling: Caller, large: int, seconds: float) -> list[Record]:
    """A 1 KiB call every millisecond: alone, beside large tensors, and beside kernels that are being compiled."""
    small.ask("prepare", op="identity", nbytes=KIB)
    records = [{"beside": "nothing", **_merged([small.ask("time", seconds=seconds / 3, pause=0.001)])}]
    for label, other, nbytes in (("streaming", streaming, large), ("compiling", compiling, KIB)):
        other.ask("prepare", op="identity", nbytes=nbytes)
        other.order("time", seconds=seconds)
        record = _merged([small.ask("time", seconds=seconds, pause=0.001)])
        records.append({"beside": label, **record, "other": {"nbytes": nbytes, **_merged([other.reply()])}})
        other.ask("finish")
    _log("fairness p99", {record["beside"]: percentile(record["ms"], 99) for record in records})
    return records


def percentile(samples: Sequence[float], rank: int) -> float:
    """The nearest rank, so the slowest of fewer than a hundred."""
    return sorted(samples)[-(-len(samples) * rank // 100) - 1]


def _merged(replies: Sequence[Any]) -> Record:
    """Every call's time, and the median of each figure that the server gave."""
    record: Record = {"ms": [float(f"{ms:.3g}") for reply in replies for ms in reply["ms"]]}
    if timings := [timing for reply in replies for timing in reply["server"]]:
        assert all(timing["kernels"] >= 1 for timing in timings), "the work must really run on the device"
        figures = [name for name, value in timings[0].items() if isinstance(value, int | float)]
        record["server"] = {name: statistics.median(timing.get(name, 0) for timing in timings) for name in figures}
    return record


def _log(what: str, figures: Mapping[str, float]) -> None:
    print(f"{what}: " + ", ".join(f"{name} {figure:.5g}" for name, figure in figures.items()), file=sys.stderr)
