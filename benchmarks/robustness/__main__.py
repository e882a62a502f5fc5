"""python -m benchmarks.robustness RUN ...: runs each in full, writes its raw results, and remakes the docs' tables."""

import argparse
import datetime
import json
import os
import platform
import sys
from functools import partial

from benchmarks.robustness import graphs, load, readers, report, schema, v2_cost

RUNS = {
    "schema": schema.run,
    "readers": readers.run,
    "graphs": graphs.run,
    "soak": load.soak,
    "soak-staged": partial(load.soak, flags=["--staging"]),
    "overload": load.overload,
    "v2": v2_cost.run,
}


def record(name, result):
    machine = {"date": str(datetime.date.today()), "cores": os.cpu_count(), "python": platform.python_version()}
    (report.RESULTS / f"{name}.json").write_text(json.dumps(machine | result) + "\n")
    for fault in result["faults"]:
        print(f"{name}: {fault}", file=sys.stderr)
    return not result["faults"]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.robustness", description=__doc__)
    parser.add_argument("runs", nargs="+", choices=[*RUNS, "report"], help="report runs nothing")
    passed = [record(name, RUNS[name]()) for name in parser.parse_args().runs if name in RUNS]
    for page in report.PAGES:
        page.write_text(report.filled(page))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
