"""Coverage-guided fuzzing of the binary and .npy readers."""

import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

_HANG_SECONDS = 300


def run(seconds=600, seed=1, inputs=-1):
    """`inputs` ends the run after that many, which makes it independent of the machine's speed."""
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        options = {"max_total_time": seconds, "seed": seed, "runs": inputs, "timeout": _HANG_SECONDS}
        options |= {"max_len": 1024, "len_control": 0, "print_final_stats": 1, "artifact_prefix": f"{folder}/"}
        command = [sys.executable, "-m", "benchmarks.robustness.reader_target", corpus]
        command += [f"-{name}={value}" for name, value in options.items()]
        before = _children_seconds()
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=Path(__file__).parents[2])
        if done.returncode:
            culprits = [path for kind in ("crash", "timeout", "oom") for path in Path(folder).glob(f"{kind}-*")]
            log = done.stdout[-3000:] or done.stderr[-3000:]
            faults = [{"inputs": [repr(path.read_bytes()) for path in culprits], "log": log}]
        else:
            faults = []
    return {
        "seconds": seconds,
        "cpu_seconds": round(_children_seconds() - before),
        "inputs": _last_number(r"number_of_executed_units: (\d+)", done.stderr),
        "edges": _last_number(r" cov: (\d+)", done.stderr),
        "faults": faults,
    }


def _last_number(pattern, log):
    return int([0, *re.findall(pattern, log)][-1])


def _children_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
