"""Hostile graphs, in processes of their own, so that a crash or a hang is a result like any other."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

_STAGES = {
    # Graphs in one process, the most work that is run, and the command that it runs under.
    "planned": (10_000, 0, []),
    "device": (100, 2**24, []),
    "oclgrind": (100, 2**13, ["oclgrind", "--data-races"]),
}


def run(planned=40_000, device=400, oclgrind=600, seed=0):
    stages, faults = {}, []
    for stage, total in zip(_STAGES, (planned, device, oclgrind), strict=True):
        counts, step = Counter(), _STAGES[stage][0]
        for start in range(0, total, step):
            more, found = one_batch(stage, seed + start, min(step, total - start))
            counts.update(more)
            faults += [{"stage": stage, **fault} for fault in found]
        stages[stage] = dict(counts)
        seed += total
    return {"stages": stages, "faults": faults}


def one_batch(stage, first, count):
    _, most_work, prefix = _STAGES[stage]
    command = [*prefix, sys.executable, "-m", "benchmarks.robustness.graph_target", first, count, most_work]
    root = Path(__file__).parents[2]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", cwd=root)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    faults = [line for line in lines if "seed" in line]
    # Whatever follows a seed's own line is a report of Oclgrind's or the process's last words.
    reports = re.sub(r"^\d+ warnings? generated\.\n", "", done.stderr, flags=re.M)
    _, *parts = re.split(r"^seed (\d+)\n", reports, flags=re.M)
    said = [{"seed": int(seed), "log": log[:2000]} for seed, log in zip(parts[::2], parts[1::2], strict=True)]
    faults += [each for each in said if each["log"]]
    if done.returncode:
        seed = said[-1]["seed"] if said else first
        return {}, [*faults, {"seed": seed, "log": f"exit status {done.returncode}: {done.stderr[-500:]}"}]
    return lines[-1]["counts"], faults
