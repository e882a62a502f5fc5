"""Times farop's operators beside their peers, on the device that FAROP_DEVICE chooses."""

import argparse
import json
import re
import signal
import sys
from pathlib import Path

from benchmarks.kernels import grid
from benchmarks.kernels.measure import measure
from benchmarks.kernels.subject import Subject
from benchmarks.kernels.summary import summary


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="regular expressions for cell names, or `novelty`")
    parser.add_argument("--seed", type=int, help="draw fresh shapes")
    parser.add_argument("--peers", help="torch[,cupy][,compile] or numpy; by default torch on a GPU, else numpy")
    parser.add_argument("--out", type=Path, help="write the raw results here, as JSON")
    parser.add_argument("--rows", type=int, default=50, help="print this many cells, those with the widest gaps")
    parser.add_argument("--list", action="store_true", help="print the cells, and time nothing")
    arguments = parser.parse_args()

    def chosen(name: str) -> bool:
        return any(re.search(pattern, name) for pattern in arguments.patterns)

    subject = Subject()
    cells = [cell for cell in grid.cells(subject.on_gpu, arguments.seed) if chosen(cell.name)]
    if not cells and not chosen("novelty"):
        parser.error(f"no cell's name matches {arguments.patterns}")
    if arguments.list:
        for cell in cells:
            print(cell.name, *[list(tensor.shape) for tensor in cell.inputs.values()])
        return 0
    peers = (arguments.peers or ("torch" if subject.on_gpu else "numpy")).split(",")
    if peers != ["numpy"] and (peers[0] != "torch" or not set(peers[1:]) <= {"cupy", "compile"}):
        parser.error(f"--peers is torch[,cupy][,compile] or numpy, not {arguments.peers}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A time limit must not lose what was measured.
    results = measure(subject, cells, peers, arguments.seed, with_novelty=chosen("novelty"))
    if arguments.out:
        rows = ",\n".join(map(json.dumps, results["cells"]))
        head = json.dumps({key: value for key, value in results.items() if key != "cells"})
        arguments.out.write_text(f'{head[:-1]}, "cells": [\n{rows}\n]}}\n')
    print(summary(results, arguments.rows))
    failed = any("farop" in row["errors"] for row in results["cells"])
    return int(failed or results["interrupted"] or "error" in results.get("novelty", {}))


if __name__ == "__main__":
    sys.exit(main())
