"""Times round trips beside a peer, and writes the raw results, the tables and the chart.

python -m benchmarks.roundtrip triton    beside Triton; run benchmarks/roundtrip/install-triton once first
python -m benchmarks.roundtrip torch     beside FastAPI and torch, on a machine with a CUDA GPU
python -m benchmarks.roundtrip report    only rewrite docs/round-trips.md and its chart from the results
"""

import argparse
import datetime
import json
import os
import platform
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import farop
from benchmarks.roundtrip import calls, load, measure, report
from benchmarks.roundtrip.caller import Caller
from benchmarks.roundtrip.measure import GIB, KIB, MIB, Record
from benchmarks.roundtrip.servers import TRITON_VENV, Servers

SIZES = [KIB, 16 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB, 256 * MIB, GIB]
HEADLINE_SIZES = [KIB, MIB, 64 * MIB]


class Run(Servers):
    def __init__(self, largest: int, rounds: int, seconds: float) -> None:
        super().__init__()
        self.largest, self.rounds, self.seconds = largest, rounds, seconds
        self.results: dict[str, Any] = {"round_trips": [], "rates": []}

    def caller(self, call: Callable[..., Any], address: str) -> Caller:
        python = [TRITON_VENV / "bin/python"] if call.__name__.startswith("triton") else []
        return self.enter_context(Caller(call, address, *python))

    def time(self, callers: list[Caller], op: str, sizes: list[int]) -> None:
        for nbytes in (nbytes for nbytes in sizes if nbytes <= self.largest):
            rounds = min(self.rounds, 3) if nbytes > 64 * MIB else min(self.rounds, 5) if nbytes > MIB else self.rounds
            self.results["round_trips"] += measure.round_trips(callers, op, nbytes, rounds, self.seconds)

    def load_and_fairness(self, url: str, targets: dict[str, load.Target]) -> None:
        self.results["rates"] += measure.rates(targets, 16, self.rounds, self.seconds * 4)
        self.results["rates"] += measure.rates({"farop": targets["farop"]}, 1, self.rounds, self.seconds)
        callers = [self.caller(call, url) for call in (calls.farop, calls.farop_out, calls.farop_new_kernels)]
        self.results["fairness"] = measure.fairness(*callers, self.largest, self.seconds * 30)
        self.results["machine"] = _machine(url)

    def save(self, path: Path) -> None:
        """As JSON, with a line for each measurement."""
        text = json.dumps(self.results, separators=(",", ":"))
        path.write_text(re.sub(r'\{"(caller|server|beside)"', r"\n\g<0>", text) + "\n")


def beside_triton(run: Run) -> None:
    url, unix, (http, grpc) = run.farop(), run.farop(unix=True), run.triton()
    echo, pydantic = run.echo(), run.fastapi("pydantic_service")
    run.wait()
    network = [run.caller(calls.farop, url), run.caller(calls.triton_http, http), run.caller(calls.triton_grpc, grpc)]
    others = [run.caller(calls.farop_async, url), run.caller(calls.raw_tcp, echo)]
    # Triton's largest calls would outlast the rest of the run. gRPC goes first, being its slower path there.
    run.time([*network, *others], "identity", [nbytes for nbytes in SIZES if nbytes <= 64 * MIB])
    run.time([*network[:2], *others], "identity", [256 * MIB])
    run.time([network[0], *others], "identity", [GIB])
    run.time(network, "sigmoid", HEADLINE_SIZES)
    same_host = [run.caller(call, unix) for call in (calls.farop_unix, calls.farop_in_shared_memory)]
    same_host += [run.caller(call, http) for call in (calls.triton_shared_memory, calls.triton_in_shared_memory)]
    run.time(same_host, "identity", HEADLINE_SIZES)
    as_json = [run.caller(call, url) for call in (calls.farop_json, calls.farop_stdlib_json)]
    run.time([*as_json, run.caller(calls.pydantic_lists, pydantic)], "identity", [MIB])
    run.load_and_fairness(url, {"farop": load.farop(url), "peer": load.triton(http)})
    run.results["peer"] = f"Triton {load.triton_version(http)}"


def beside_torch(run: Run) -> None:
    url, peer, echo = run.farop(), run.fastapi("torch_service"), run.echo()
    ours, theirs = run.caller(calls.farop, url), run.caller(calls.plain_httpx, peer)
    others = [run.caller(calls.farop_async, url), run.caller(calls.raw_tcp, echo)]
    run.wait()
    # httpx takes time quadratic in the size of one `bytes`, so the peer is spared the largest sizes.
    run.time([ours, theirs, *others], "identity", [nbytes for nbytes in SIZES if nbytes <= 64 * MIB])
    run.time([ours, theirs], "sigmoid", HEADLINE_SIZES)
    run.load_and_fairness(url, {"farop": load.farop(url), "peer": load.torch_service(peer)})
    run.results["peer"] = f"FastAPI {version('fastapi')} and torch {version('torch')}"
    run.time([ours, *others], "identity", [nbytes for nbytes in SIZES if nbytes > 64 * MIB])


def _machine(url: str) -> Record:
    with farop.Client(url) as gpu:
        device = gpu.device()
    return {
        "cpu": re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0] or platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "device": device["name"],
        "device_type": device["type"],
        "python": platform.python_version(),
        "date": datetime.date.today().isoformat(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["triton", "torch", "report"])
    parser.add_argument("--largest", type=int, default=1024, metavar="MIB", help="the largest tensor (default 1024)")
    parser.add_argument("--rounds", type=int, help="the turns that each contender gets (default 7; 3 beside torch)")
    parser.add_argument("--output", type=Path, help="write the raw results here, and leave the docs alone")
    arguments = parser.parse_args()
    if arguments.what != "report":
        measurements, rounds, seconds = (
            (beside_triton, 7, 0.12) if arguments.what == "triton" else (beside_torch, 3, 0.08)
        )
        with Run(arguments.largest * MIB, arguments.rounds or rounds, seconds) as run:
            try:
                measurements(run)
            finally:
                if arguments.output:  # An interrupted run is still worth reading, but not publishing.
                    run.save(arguments.output)
        if not arguments.output:
            run.save(report.RESULTS / f"{arguments.what}.json")
    if not arguments.output:
        report.write()


if __name__ == "__main__":
    main()
