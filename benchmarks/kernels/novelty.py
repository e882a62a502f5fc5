"""What something new costs: the first answer to a graph never seen, and the kernels compiled for many new shapes."""

import random
import time
from concurrent.futures import Future
from typing import Any

from benchmarks.kernels.bench import describe
from benchmarks.kernels.cells import Cell, Step, Tensor, chain
from benchmarks.kernels.subject import Subject, plan_for
from farop_service.plan import Target

_UNARY: list[Step] = ["sigmoid", "tanh", "relu", "abs", "negative", "floor", "ceil", "erf", "exp"]
_STEPS: list[Step] = [*_UNARY, ("add", 0.5), ("multiply", 1.5), ("maximum", 0.25), ("subtract", 1.0)]


def measure(subject: Subject, counting: Future[dict[str, int]]) -> dict[str, Any]:
    """`counting` is a call of `variants` in another process."""
    try:
        return {"first_answers_ms": first_answers_ms(subject), "variants": counting.result()}
    except Exception as error:
        return {"error": describe(error)}


def first_answers_ms(subject: Subject, graphs: int = 5) -> list[float]:
    """Wall time to plan, compile and run a chain of six operators. No seed: the driver's cache must not know it."""
    times = []
    for _ in range(graphs):
        x = Tensor("float32", (1021, 1021))
        resident = {"x": subject.runtime.pool.take(x.nbytes)}
        start = time.perf_counter()
        plan = plan_for(chain("new", {"x": x}, random.choices(_STEPS, k=6)), subject.runtime.target)
        subject.milliseconds(plan, subject.buffers(plan, resident))
        times.append(1e3 * (time.perf_counter() - start))
    return times


def variants(target: Target, seed: int, shapes: int = 1000) -> dict[str, int]:
    """For each of a few graphs, the programs that it needs for matrices with sides from 1 to 8,192."""
    graphs: dict[str, list[Step]] = {
        "sigmoid > sigmoid > cast": ["sigmoid", "sigmoid", ("cast", {"to": "float16"})],
        "sigmoid > argmax": ["sigmoid", ("argmax", {"axis": 1})],
    }
    draw = random.Random(seed)

    def cell(steps: list[Step]) -> Cell:
        shape = (round(2 ** draw.uniform(0, 13)), round(2 ** draw.uniform(0, 13)))
        return chain("seen", {"x": Tensor("float32", shape)}, steps)

    return {
        name: len({launch.source for _ in range(shapes) for launch in plan_for(cell(steps), target).launches})
        for name, steps in graphs.items()
    }
