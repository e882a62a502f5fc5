"""Plans hostile graphs for each kind of device, and runs those that are cheap. Prints a line of JSON for each fault.

Arguments: the first seed, the number of graphs, and the most work to run (0 runs nothing).
"""

import faulthandler
import json
import math
import random
import sys
import time
import traceback
from collections import Counter

import numpy as np

from benchmarks.robustness import hostile
from farop.protocol.errors import Invalid
from farop_service import planner
from farop_service.plan import Target
from farop_service.planner.graph import Input
from tests import reference
from tests.ops.harness import STYLES, Runner, device, wire_graph

TARGETS = [
    Target(gpu=False, compute_units=2, max_group_size=4096),
    Target(gpu=True, ptx=90, compute_units=132, max_group_size=1024, local_bytes=48 << 10, max_buffer_bytes=20 << 30),
]
_PLAN_SECONDS = 2
_HANG_SECONDS = 120


def with_corner(inputs, nodes, rng):
    """Ends a graph in a slice of its first or last elements, so that a huge output may still be cheap to run."""
    unlimited = planner.PlanLimits(max_work=2**200)
    verdict = planner.validate(wire_graph(inputs, nodes, ["y"]), TARGETS[0], unlimited)
    if verdict.faults or math.prod(shape := verdict.outputs["y"].shape) <= 4096:
        return nodes, "y"
    starts = [rng.choice((0, size // 2, -2)) for size in shape]
    params = {"starts": starts, "ends": [start + 2 or None for start in starts]}
    return [*nodes, hostile.node("corner", "slice", {"x": "y"}, params)], "corner"


def with_real_operands(inputs, nodes, output):
    """The graph with each huge operand as an input of its own, which planning needs no data for."""
    huge = {node["name"]: node for node in nodes if node["name"].endswith("_broadcast")}
    described = {
        name: Input(inputs[node["inputs"]["x"]].dtype.name, tuple(node["params"]["shape"]))
        for name, node in huge.items()
    }
    return wire_graph(inputs | described, [node for node in nodes if node["name"] not in huge], [output])


def planned(graph, target):
    started = time.process_time()
    plan = planner.validate(graph, target).plan
    assert time.process_time() - started < _PLAN_SECONDS, "planning is slow"
    for launch in plan.launches if plan else ():
        assert 0 < math.prod(launch.local_size) <= target.max_group_size, launch.local_size
        for total, group in zip(launch.global_size, launch.local_size, strict=True):
            assert 0 < total < 2**63 and total % group == 0, (launch.global_size, launch.local_size)
        if target.ptx:
            groups = [total // group for total, group in zip(launch.global_size, launch.local_size, strict=True)]
            assert groups[0] < 2**31 and max(groups[1:], default=0) < 2**16, f"too many work-groups: {groups}"
    return plan


def has_reference(nodes):
    """The references make every tensor in full, a padded one too."""
    pads = [value for name, value in nodes[-1]["params"].items() if "pad" in name and name != "count_include_pad"]
    return len(nodes) == 1 and all(abs(int(size)) < 100 for pad in pads for size in np.hstack([*np.ravel(pad), 0]))


def exercise(seed, most_work, counts):
    rng = random.Random(seed)
    inputs, nodes = hostile.graph(seed)
    nodes, output = with_corner(inputs, nodes, rng)
    graph = wire_graph(inputs, nodes, [output])
    counts["valid"] += None not in [planned(graph, target) for target in TARGETS]
    if not most_work:
        for target in TARGETS:
            planned(with_real_operands(inputs, nodes, output), target)
        return
    plan = planned(graph, Runner(rng.choice(STYLES)).target)
    if plan is None or plan.work > most_work or plan.peak_bytes > 16 * most_work:
        return
    counts["run"] += 1
    try:
        got = device().run(plan, inputs).outputs[output]
    except Invalid:
        counts["bad_indices"] += 1
        return
    if has_reference(nodes):
        (only,) = nodes
        operands = {name: inputs[given] if isinstance(given, str) else given for name, given in only["inputs"].items()}
        try:
            reference.run(only["op"], operands, **only["params"])
        except (TypeError, ValueError):  # The server reads more spellings of a parameter than the references do.
            return
        reference.check(only["op"], got, operands, **only["params"])
        counts["checked"] += 1


def main():
    first, count, most_work = map(int, sys.argv[1:])
    counts = Counter(graphs=count)
    for seed in range(first, first + count):
        print(f"seed {seed}", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
        try:
            exercise(seed, most_work, counts)
        except Exception:
            print(json.dumps({"seed": seed, "log": traceback.format_exc(limit=-3)}), flush=True)
    print(json.dumps({"counts": counts}))


if __name__ == "__main__":
    main()
