"""Fills the tables of docs/cluster.md from the raw results."""

import json
import re
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.roundtrip.measure import KIB, MIB
from benchmarks.roundtrip.report import figure, size

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[2] / "docs/cluster.md"
SIZES = [KIB, MIB, 64 * MIB]

_IN_FLIGHT = 4
"""Calls for each GPU, in the projection. Each asks Ray for a replica once a second."""


def _ms(run: dict[str, Any], caller: str, nbytes: int) -> float:
    (record,) = (record for record in run["round_trips"] if (record["caller"], record["nbytes"]) == (caller, nbytes))
    return float(median(record["ms"]))


def _measured(results: dict[str, Any]) -> list[str]:
    setup, direct, proxy = results["setup"], results["direct"], results["proxy"]
    lines = [
        f"Two replicas on {setup['device']}; {setup['cores']} cores for everything; Ray {setup['ray']}; "
        f"Triton {setup['triton']}; {setup['date']}.",
        "",
        "| median ms | one server | cluster | added | Triton | lead | through Ray's proxy | added | lead |",
        "| --- |" + " --: |" * 8,
    ]
    for nbytes in SIZES:
        triton = min(_ms(direct, caller, nbytes) for caller in ("triton_http", "triton_grpc"))
        cells = [size(nbytes), figure(_ms(direct, "single", nbytes))]
        for run in (direct, proxy):
            ours = _ms(run, "cluster", nbytes)
            cells += [figure(ours), f"{ours - _ms(run, 'single', nbytes):+.2f}"]
            cells += [figure(triton)] * (run is direct) + [f"{triton / ours:.2g}x"]
        lines.append(f"| {' | '.join(cells)} |")
    return [
        *lines,
        "",
        f"At 1 KiB over 16 connections, one replica's own port answers {median(direct['per_second']):,.0f} requests "
        f"a second, and Ray's proxy {median(proxy['per_second']):,.0f}.",
    ]


def _projected(results: dict[str, Any]) -> list[str]:
    replica, proxy = (median(results[run]["per_second"]) for run in ("direct", "proxy"))
    lines = [
        "| GPUs | 1 KiB requests a second, direct | questions to Ray a second | share of one proxy |",
        "| --: |" + " --: |" * 3,
    ]
    for gpus in (8, 64):
        questions = gpus * _IN_FLIGHT
        lines.append(f"| {gpus} | up to {round(gpus * replica, -3):,.0f} | {questions} | {questions / proxy:.0%} |")
    return lines


def filled_page() -> str:
    results = json.loads(RESULTS.read_text())
    blocks = {"measured": _measured(results), "projected": _projected(results)}
    return re.sub(
        r"<!-- ([a-z]+) -->\n.*?<!-- end -->",
        lambda found: "\n".join([f"<!-- {found[1]} -->", *blocks[found[1]], "<!-- end -->"]),
        PAGE.read_text(),
        flags=re.DOTALL,
    )
