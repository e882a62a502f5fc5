"""Fills the tables of docs/round-trips.md, and draws its chart, from the raw results."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.roundtrip.measure import GIB, KIB, MIB, percentile

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs/round-trips.md"
CHART = PAGE.with_suffix(".svg")

LABELS = {
    "farop": "farop",
    "farop_async": "farop, async",
    "farop_unix": "farop, any array",
    "farop_in_shared_memory": "farop, `empty()` arrays",
    "farop_json": "farop, called with orjson",
    "farop_stdlib_json": "farop, called with `json` and lists",
    "pydantic_lists": "FastAPI and pydantic lists",
    "plain_httpx": "FastAPI and torch",
    "raw_tcp": "raw TCP",
    "triton_http": "Triton, HTTP",
    "triton_grpc": "Triton, gRPC",
    "triton_shared_memory": "Triton, copied in and out",
    "triton_in_shared_memory": "Triton, no copies",
}
PEERS = {"triton": ["triton_http", "triton_grpc"], "torch": ["plain_httpx"]}


class Results:
    def __init__(self, name: str) -> None:
        self.name = name
        self.raw = json.loads((RESULTS / f"{name}.json").read_text())
        self.records = {(r["caller"], r["op"], r["nbytes"]): r for r in self.raw["round_trips"]}

    def cases(self, caller: str) -> list[tuple[str, int]]:
        return sorted((op, nbytes) for name, op, nbytes in self.records if name == caller)

    def ms(self, caller: str, op: str, nbytes: int) -> list[float]:
        return list(self.records.get((caller, op, nbytes), {}).get("ms", []))

    def cell(self, caller: str, op: str, nbytes: int) -> str:
        times = self.ms(caller, op, nbytes)
        return f"{figure(median(times))} ({figure(percentile(times, 99))})" if times else "not run"

    def lead(self, caller: str, peers: Sequence[str], op: str, nbytes: int) -> str:
        theirs = [median(times) for peer in peers if (times := self.ms(peer, op, nbytes))]
        return f"**{figure(min(theirs) / median(self.ms(caller, op, nbytes)))}x**" if theirs else ""

    def rate(self, server: str, connections: int) -> float:
        (record,) = (r for r in self.raw["rates"] if (r["server"], r["connections"]) == (server, connections))
        return float(median(record["per_second"]))

    def title(self) -> str:
        machine = self.raw["machine"]
        return str(machine["device"] if machine["device_type"] == "gpu" else f"PoCL on {machine['cores']} cores")


def figure(number: float) -> str:
    return f"{number:,.{sum(number < bound for bound in (1, 10, 100))}f}"


def size(nbytes: int) -> str:
    return next(
        f"{nbytes // unit} {name}" for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")) if nbytes >= unit
    )


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---", *["--:"] * (len(head) - 1)], *rows])


def _network(results: Results) -> str:
    peers, machine = PEERS[results.name], results.raw["machine"]
    others = ["farop_async", "raw_tcp"]
    rows = [
        [
            f"{op}, {size(nbytes)}",
            *(results.cell(caller, op, nbytes) for caller in ["farop", *peers]),
            results.lead("farop", peers, op, nbytes),
            *(results.cell(caller, op, nbytes) if op == "identity" else "" for caller in others),
        ]
        for op, nbytes in results.cases("farop")
    ]
    head = ["ms", *(LABELS[caller] for caller in ["farop", *peers]), "lead", *(LABELS[caller] for caller in others)]
    ours, theirs = results.rate("farop", 16), results.rate("peer", 16)
    return (
        f"{results.raw['peer']}; {machine['cores']} cores of {machine['cpu']}; farop's device: {results.title()}; "
        f"Python {machine['python']}; {machine['date']}.\n\n{_table(head, rows)}\n\n"
        f"At 1 KiB over 16 connections, farop answers {ours:,.0f} requests a second and the peer {theirs:,.0f} "
        f"over HTTP: **{figure(ours / theirs)}x**."
    )


def _same_host(results: Results) -> str:
    pairs = [("farop_unix", "triton_shared_memory"), ("farop_in_shared_memory", "triton_in_shared_memory")]
    head = ["ms", *(label for ours, theirs in pairs for label in (LABELS[ours], LABELS[theirs], "lead"))]
    rows = []
    for case in results.cases("farop_unix"):
        rows.append([size(case[1])])
        for ours, theirs in pairs:
            rows[-1] += [results.cell(ours, *case), results.cell(theirs, *case), results.lead(ours, [theirs], *case)]
    return _table(head, rows)


def _json(results: Results) -> str:
    case, peer = ("identity", MIB), "pydantic_lists"
    rows = [
        [LABELS[caller], results.cell(caller, *case), results.lead(caller, [peer], *case) if caller != peer else ""]
        for caller in ("farop_json", "farop_stdlib_json", peer)
    ]
    return _table(["1 MiB of float32", "ms", "lead"], rows)


def _division(every: Sequence[Results]) -> str:
    columns = []
    for results in every:
        record = results.records["farop", "identity", KIB]
        column = {
            "the whole call": median(record["ms"]),
            "the same request from a bare socket": 1000 / results.rate("farop", 1),
            "raw TCP": median(results.ms("raw_tcp", "identity", KIB)),
        }
        columns.append(column | {f"`timing.{name}`": ms for name, ms in record["server"].items() if name[-3:] == "_ms"})
    rows = [[name, *(f"{column.get(name, 0) * 1000:.0f}" for column in columns)] for name in columns[0]]
    return _table(["µs", *(results.title() for results in every)], rows)


def _fairness(every: Sequence[Results]) -> str:
    rows = []
    for results in every:
        for record in results.raw["fairness"]:
            times, other = record["ms"], record.get("other")
            beside = "alone"
            if other:
                what = f"round trips of {size(other['nbytes'])}" if record["beside"] == "streaming" else "new kernels"
                beside = f"beside {len(other['ms'])} {what}"
            figures = [figure(median(times)), figure(percentile(times, 99)), figure(max(times)), f"{len(times):,}"]
            rows.append([f"{results.title()}, {beside}", *figures])
    return _table(["ms", "median", "p99", "slowest", "calls"], rows)


def _load() -> dict[str, Results]:
    return {name: Results(name) for name in PEERS if (RESULTS / f"{name}.json").exists()}


def filled_page() -> str:
    """The page, with what stands between each `<!-- name -->` and `<!-- end -->` made afresh."""
    results = _load()
    blocks: dict[str, Any] = {name: _network(each) for name, each in results.items()}
    blocks |= {"same host": _same_host(results["triton"]), "json": _json(results["triton"])}
    blocks |= {"division": _division(list(results.values())), "fairness": _fairness(list(results.values()))}
    return re.sub(
        r"<!-- ([a-z ]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{blocks.get(found[1], 'Not measured.')}\n<!-- end -->",
        PAGE.read_text(),
        flags=re.DOTALL,
    )


def _draw(every: Sequence[Results]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "farop", "font.size": 9})
    styles: dict[str, dict[str, Any]] = {
        "triton_http": {"color": "#d55e00", "marker": "s"},
        "triton_grpc": {"color": "#e69f00", "marker": "^"},
        "plain_httpx": {"color": "#cc79a7", "marker": "D"},
        "farop": {"color": "#0072b2", "marker": "o", "linewidth": 2.5},
        "raw_tcp": {"color": "#777777", "linestyle": "--"},
    }
    chart = Figure(figsize=(4.8 * len(every), 3.8), layout="constrained")
    for axes, results in zip(chart.subplots(1, len(every), sharey=True, squeeze=False)[0], every, strict=True):
        for caller, style in styles.items():
            if sizes := [nbytes for op, nbytes in results.cases(caller) if op == "identity"]:
                medians = [median(results.ms(caller, "identity", nbytes)) for nbytes in sizes]
                axes.loglog(sizes, medians, label=LABELS[caller], markersize=4, **style)
        ticks = [KIB, 32 * KIB, MIB, 32 * MIB, GIB]
        axes.set_xticks(ticks, map(size, ticks))
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.set(title=results.title(), xlabel="tensor size", ylabel="median round trip, ms")
        axes.label_outer()
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    chart.savefig(CHART, metadata={"Date": None})


def write() -> None:
    PAGE.write_text(filled_page())
    _draw(list(_load().values()))
