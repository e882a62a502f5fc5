"""Start this with benchmarks/cluster/run, which gives Ray a network namespace of its own."""

import argparse
import datetime
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import Any

import farop
from benchmarks.cluster import report
from benchmarks.roundtrip import calls, load, measure
from benchmarks.roundtrip.caller import Caller
from benchmarks.roundtrip.servers import TRITON_VENV, Servers

ROUNDS, SECONDS = 5, 0.15


@contextmanager
def cluster(*flags: str) -> Iterator[str]:
    command = [sys.executable, "-m", "farop", "cluster", "--replicas", "2", "--port", "0", "--exit-with-stdin", *flags]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as process:
        assert process.stdout
        greeting = process.stdout.readline() or sys.exit(f"{' '.join(command)} did not start")
        yield greeting.split()[-1]


def compare(farops: dict[str, str], tritons: dict[Any, str], loaded: str) -> dict[str, Any]:
    """Round trips, in turns; and how many small requests a second `loaded` takes."""
    with ExitStack() as stack:
        callers = [stack.enter_context(Caller(calls.farop, url)) for url in farops.values()]
        for caller, name in zip(callers, farops, strict=True):
            caller.name = name
        callers += [stack.enter_context(Caller(*triton, TRITON_VENV / "bin/python")) for triton in tritons.items()]
        records = [
            record
            for size in report.SIZES
            for record in measure.round_trips(callers, "identity", size, ROUNDS, SECONDS)
        ]
    (rate,) = measure.rates({"farop": load.farop(loaded)}, 16, 3, 0.7)
    return {"round_trips": records, "per_second": rate["per_second"]}


def measure_all() -> dict[str, Any]:
    """One cluster at a time, as even an idle Ray takes some of the machine."""
    with Servers() as servers:
        single, (http, grpc) = servers.farop(), servers.triton()
        with cluster() as url, farop.Client(url) as gpu:
            servers.wait()
            device = gpu.device()
            tritons = {calls.triton_http: http, calls.triton_grpc: grpc}
            direct = compare({"single": single, "cluster": url}, tritons, device["replica_url"])
        with cluster("--no-direct") as url:
            proxy = compare({"single": single, "cluster": url}, {}, url)
        setup = {
            "device": f"{device['name']} ({device['type']})",
            "cores": len(os.sched_getaffinity(0)),
            "ray": version("ray"),
            "triton": load.triton_version(http),
            "date": datetime.date.today().isoformat(),
        }
    return {"setup": setup, "direct": direct, "proxy": proxy}


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks/cluster/run")
    parser.add_argument("--report", action="store_true", help="only rewrite the tables from the raw results")
    if not parser.parse_args().report:
        report.RESULTS.write_text(json.dumps(measure_all(), separators=(",", ":")) + "\n")
    report.PAGE.write_text(report.filled_page())


if __name__ == "__main__":
    main()
