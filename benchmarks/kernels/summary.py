"""Raw results as text for a terminal: the cells with the widest gap come last."""

import statistics
from typing import Any

from benchmarks.kernels import targets


def _ratio(value: float | None) -> str:
    return "     -" if value is None else f"{value:6.2f}"


def summary(results: dict[str, Any], rows: int) -> str:
    gaps = targets.gaps(results)
    cells = sorted((row for row in results["cells"] if "farop" in row["ms"]), key=lambda row: -gaps[row["name"]])
    width = max((len(row["name"]) for row in cells[-rows:]), default=4)
    first = "numpy" if "numpy" in results["peers"] else "torch"
    lines = [f"{'speed as a multiple of':{width}}       ms   copy  {first}    det   best target launches"]
    for row in cells[-rows:]:
        ratios = [targets.speedup(row, over) for over in ("copy", first, "deterministic", "best")]
        shown = " ".join(map(_ratio, [*ratios, gaps[row["name"]]]))
        lines.append(f"{row['name']:{width}} {row['ms']['farop']:8.4f} {shown} {len(row['kernels'])}")
    for outcome in targets.judge(results):
        target, count = outcome.target, len(outcome.ratios)
        each = "in the mean" if target.in_mean else f"in {count - len(outcome.short)} of {count}"
        verdict = "met   " if outcome.met else "MISSED"
        lines.append(f"{verdict} {target.cells}: {target.ratio}x {target.over} {each} (mean {outcome.mean:.2f})")
    novelty = results.get("novelty", {})
    if "error" in novelty:
        lines.append(f"FAILED novelty: {novelty['error']}")
    elif novelty:
        lines.append(f"first answer to a new graph: {statistics.median(novelty['first_answers_ms']):.0f} ms")
        lines.append(f"programs for 1,000 new shapes: {novelty['variants']}")
    failures = [(side, row["name"], error) for row in results["cells"] for side, error in row["errors"].items()]
    for side, name, error in sorted(failures, key=lambda failure: failure[0] != "farop")[:15]:
        lines.append(f"FAILED {side} {name}: {' '.join(error.split())[:200]}")
    seconds = results["seconds"]
    lines.append(
        f"{len(results['cells'])} cells, {len(failures)} failures, on {results['device']['name']}; "
        f"{seconds['preparing']:.0f} s to prepare, {seconds['measuring']:.0f} s to measure"
    )
    return "\n".join(lines + ["INTERRUPTED before the end"] * results["interrupted"])
