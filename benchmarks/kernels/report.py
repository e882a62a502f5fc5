"""Writes the tables and the chart of docs/performance.md from the raw results in results/.

python -m benchmarks.kernels.report
"""

import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.kernels import targets
from benchmarks.kernels.targets import Row

Results = dict[str, Any]

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
CHART = PAGE.parent / "images" / "performance.png"
START, END = "<!-- Written by benchmarks.kernels.report -->", "<!-- End of the written part -->"
LOSES_UNDER = 0.95

NAMES = {
    "copy": "a copy",
    "best": "the best peer",
    "torch": "torch eager",
    "deterministic": "deterministic torch",
    "compile": "torch.compile",
    "cupy": "CuPy",
    "numpy": "NumPy",
}


def load() -> list[Results]:
    """GPUs first."""
    runs = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]
    return sorted(runs, key=lambda results: results["device"]["type"] != "gpu")


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [heads, ["---"] * len(heads), *rows])


def _title(results: Results) -> str:
    device = results["device"]
    if device["type"] == "gpu":
        return str(device["name"])
    return f"{device['compute_units']} cores of an {device['name'].removeprefix('pthread-')}"


def _families(results: Results) -> dict[str, list[Row]]:
    families: dict[str, list[Row]] = {}
    for row in results["cells"]:
        families.setdefault(row["name"].partition("/")[0], []).append(row)
    return families


def _ratios(rows: list[Row], over: str) -> list[float]:
    return [ratio for row in rows if (ratio := targets.speedup(row, over)) is not None]


def _by_family(results: Results) -> str:
    peers = [*results["peers"], *["best"] * (len(results["peers"]) > 1)]

    def line(family: str, rows: list[Row]) -> list[object]:
        means = [f"{targets.geometric_mean(each):.2f}x" if (each := _ratios(rows, peer)) else "" for peer in peers]
        large = _ratios(list(filter(targets.memory_bound(targets.large_bytes(results)), rows)), "copy")
        return [family, len(rows), *means, f"{statistics.median(large):.0%}" if large else ""]

    lines = [line(*family) for family in [*_families(results).items(), ("**all**", results["cells"])]]
    return _table(["family", "cells", *(NAMES[peer] for peer in peers), "of a copy's speed"], lines)


def _by_target(results: Results) -> str:
    def line(outcome: targets.Outcome) -> list[object]:
        target, count = outcome.target, len(outcome.ratios)
        aim = f"{target.ratio}x {NAMES[target.over]}, {'in the mean' if target.in_mean else 'each'}"
        verdict = "yes" if outcome.met else "no" if target.in_mean else f"{count - len(outcome.short)} of {count}"
        return [
            f"{target.cells} ({count})",
            aim,
            f"{outcome.mean:.2f}x",
            f"{min(outcome.ratios.values()):.2f}x",
            verdict,
        ]

    return _table(["cells", "aim", "mean", "worst", "reached"], map(line, targets.judge(results)))


def _timings(rows: list[Row]) -> str:
    def line(row: Row) -> list[object]:
        peer = targets.best_peer(row)
        assert peer
        times = [f"{row['ms'][side]:.3g}" for side in ("farop", peer)]
        return [f"`{row['name']}`", times[0], NAMES[peer], times[1], f"{targets.speedup(row):.2f}x"]

    return _table(["cell", "farop, ms", "best peer", "its ms", "speed"], map(line, rows))


def _jobs(rows: list[Row]) -> str:
    peers = [peer for peer in NAMES if peer != "copy" and any(peer in row["ms"] for row in rows)]

    def beside(row: Row, peer: str) -> str:
        return f"{row['ms'][peer]:.3g} ({targets.speedup(row, peer):.2f}x)" if peer in row["ms"] else ""

    lines = [[f"`{row['name']}`", f"{row['ms']['farop']:.3g}", *(beside(row, peer) for peer in peers)] for row in rows]
    return _table(["ms", "farop", *(NAMES[peer] for peer in peers)], lines)


def _section(results: Results) -> list[str]:
    device = results["device"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    shapes = "the grid's own shapes" if results["seed"] is None else f"shapes from seed {results['seed']}"
    timed = [row for row in results["cells"] if targets.speedup(row)]
    losses = sorted((row for row in timed if targets.speedup(row) < LOSES_UNDER), key=targets.speedup)
    parts = [
        f"## On {_title(results)}",
        f"{device['platform']}, driver {device['driver']}; {versions}; {shapes}; {results['date']}.",
        *["This run was interrupted, so it lacks some cells or peers."] * results["interrupted"],
        _by_family(results),
        "### Aims",
        _by_target(results),
    ]
    if "variants" in (novelty := results.get("novelty", {})):
        programs = " and ".join(f"{count} for {graph}" for graph, count in novelty["variants"].items())
        parts.append(
            f"A graph never seen before answers in {statistics.median(novelty['first_answers_ms']):.0f} ms, compiling "
            f"included. Programs compiled for 1,000 new shapes: {programs}."
        )
    if jobs := [row for row in timed if row["name"].startswith("jobs/")]:
        parts += ["### The example jobs", _jobs(jobs)]
    parts += ["### Where farop loses", f"{len(losses)} of {len(timed)} cells are under {LOSES_UNDER}x their best peer."]
    parts += [_timings(losses)] if losses else []
    if failed := [f"`{row['name']}` ({', '.join(row['errors'])})" for row in results["cells"] if row["errors"]]:
        parts.append(f"These failed, or gave a wrong result, and have no time: {', '.join(failed)}.")
    return parts


def page_for(runs: list[Results]) -> str:
    before, _, rest = PAGE.read_text().partition(START)
    written = "\n\n".join(part for results in runs for part in _section(results))
    return f"{before}{START}\n\n{written}\n\n{END}{rest.partition(END)[2]}"


def draw(runs: list[Results]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1.5 + 5 * len(runs), 5), layout="constrained")
    names = list(dict.fromkeys(family for results in runs for family in _families(results)))
    ticks = [0.25, 1, 2, 4, 16, 64]
    for axes, results in zip(figure.subplots(1, len(runs), sharey=True, squeeze=False)[0], runs, strict=True):
        for family, rows in _families(results).items():
            if ratios := [ratio for ratio in _ratios(rows, "best") if ratio]:
                level = names.index(family)
                heights = [level + (number * 0.618 % 1 - 0.5) * 0.5 for number in range(len(ratios))]
                colours = ["#c8453b" if ratio < LOSES_UNDER else "#2b6cb0" for ratio in ratios]
                axes.scatter(ratios, heights, s=16, c=colours, alpha=0.7, linewidths=0)
                axes.scatter(targets.geometric_mean(ratios), level, s=260, c="black", marker="|")
        axes.set(xscale="log", title=_title(results), ylim=(len(names) - 0.4, -0.6))
        axes.set_xlabel(f"farop's speed over {NAMES['best' if results['peers'][1:] else results['peers'][0]]}")
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
        axes.set_yticks(range(len(names)), names)
        axes.minorticks_off()
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(axis="x", alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, dpi=130)


if __name__ == "__main__":
    PAGE.write_text(page_for(load()))
    draw(load())
