"""Coverage-guided fuzzing of the binary and .npy readers, in slices that share a corpus."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

_SLICE_SECONDS = 60
_HANG_SECONDS = 30


def run(seconds=600, seed=1, inputs=-1):
    """`inputs` ends each slice after that many, which makes a run independent of the machine's speed."""
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        starts = range(0, seconds, _SLICE_SECONDS)
        slices = [one_slice(corpus, min(_SLICE_SECONDS, seconds - start), seed + start, inputs) for start in starts]
    return {"seconds": seconds, "slices": slices, "faults": [each["fault"] for each in slices if each["fault"]]}


def one_slice(corpus, seconds, seed, inputs):
    options = {"max_total_time": seconds, "seed": seed, "runs": inputs, "timeout": _HANG_SECONDS, "max_len": 1024}
    options |= {"len_control": 0, "artifact_prefix": f"{corpus.parent}/"}
    command = [sys.executable, "-m", "benchmarks.robustness.reader_target", corpus]
    command += [f"-{name}={value}" for name, value in options.items()]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=Path(__file__).parents[2])
    counts = re.findall(r"^#(\d+)\s.* cov: (\d+)", done.stderr, re.M) or [(0, 0)]
    fault = None
    if done.returncode:
        culprits = [path for kind in ("crash", "timeout", "oom") for path in corpus.parent.glob(f"{kind}-*")]
        fault = {
            "inputs": [repr(path.read_bytes()) for path in culprits],
            "log": done.stdout[-3000:] or done.stderr[-3000:],
        }
        for path in culprits:
            path.unlink()
    return {"seed": seed, "inputs": int(counts[-1][0]), "edges": int(counts[-1][1]), "fault": fault}
