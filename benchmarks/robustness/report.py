"""Fills the tables of docs/robustness.md and docs/v2.md from the raw results."""

import json
import re
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
PAGES = [Path(__file__).parents[2] / "docs" / name for name in ("robustness.md", "v2.md")]

_SOAKS = {"soak": "in place", "soak-staged": "staged, as on a GPU"}
_STAGES = {"planned": "planned only", "device": "on the device", "oclgrind": "under Oclgrind"}


def _load(name):
    return json.loads((RESULTS / f"{name}.json").read_text())


def _table(head, rows):
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---", *["--:"] * (len(head) - 1)], *cells])


def _mib(nbytes):
    return round(nbytes / 2**20)


def _machine(name):
    result = _load(name)
    return "Measured on {date}: the device `{device}`, {cores} cores, Python {python}.".format(**result)


def _fuzzing():
    schema, readers, graphs = map(_load, ("schema", "readers", "graphs"))
    served = sum(count for status, count in schema["counts"].items() if status.startswith("2"))
    rows = [
        [
            f"`schema`: {schema['operations']} operations",
            schema["requests"],
            f"{served:,} answered 2xx",
            len(schema["faults"]),
        ],
        [
            f"`readers`: {readers['seconds']} s, of which {readers['cpu_seconds']} s on a core",
            readers["inputs"],
            f"{readers['edges']:,} edges of Python covered",
            len(readers["faults"]),
        ],
    ]
    for stage, counts in graphs["stages"].items():
        reach = f"{counts['valid']:,} valid"
        if "run" in counts:
            reach = f"{counts['run']:,} run, {counts['checked']:,} compared with NumPy"
        faults = sum(fault["stage"] == stage for fault in graphs["faults"])
        rows.append([f"`graphs`: {_STAGES[stage]}", counts["graphs"], reach, faults])
    return _table(["run", "inputs", "reach", "faults"], rows)


def _soak():
    counts, memory = [], []
    for name, label in _SOAKS.items():
        result = _load(name)
        kinds = (result["counts"].get(kind, 0) for kind in ("good", "bad", "cut_off", "failed"))
        counts.append([label, result["requests"], *kinds])
        samples = result["samples"]
        shown = [samples[len(samples) * fifth // 5 - 1] for fifth in range(1, 6)]
        memory += [
            [f"{label}: the process without the pool, MiB", *(_mib(s["host"] - s["pooled"]) for s in shown)],
            [f"{label}: the device's pool, MiB", *(_mib(sample["pooled"]) for sample in shown)],
            [f"{label}: device bytes held", *(s["used"] + s["reserved"] + s["resident"] for s in shown)],
            [f"{label}: open files", *(sample["files"] for sample in shown)],
        ]
    head = ["tensors", "requests", "answered rightly", "refused rightly", "cut off", "faults"]
    return f"{_table(head, counts)}\n\n{_table(['at rest, after', '20%', '40%', '60%', '80%', '100%'], memory)}"


def _overload():
    result = _load("overload")
    counts, client = result["counts"], result["client"]
    rows = [["try again at once", counts["good"], counts["refused"]], ["use `AsyncClient`", *client.values()]]
    table = _table([f"{result['callers']} callers that", "right answers", "503s"], rows)
    return (
        f"{table}\n\nFailures: {counts.get('failed', 0)}. The process's peak memory: {_mib(result['peak_host'])} MiB."
    )


def _v2():
    rows = []
    for size in _load("v2")["sizes"]:
        label = f"{size['nbytes'] >> 20} MiB" if size["nbytes"] >> 20 else f"{size['nbytes'] >> 10} KiB"
        v1, v2 = size["ms"]["v1"][1], size["ms"]["v2"][1]
        rows.append([label, f"{v1:.3g}", f"{v2:.3g}", f"{v2 / v1:.2f}"])
    return f"{_table(['tensor', '`/v1`, ms', '`/v2`, ms', 'ratio'], rows)}\n\n{_machine('v2')}"


_BLOCKS = {"machine": lambda: _machine("soak"), "fuzzing": _fuzzing, "soak": _soak, "overload": _overload, "v2": _v2}


def filled(page):
    """The page, with what stands between each `<!-- name -->` and `<!-- end -->` made afresh."""
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{_BLOCKS[found[1]]()}\n<!-- end -->",
        page.read_text(),
        flags=re.DOTALL,
    )
