"""A plan in words."""

import textwrap

from rich.filesize import decimal

from farop.lazy.values import Graph
from farop.protocol.models import Verdict


class Explanation(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def explain(graph: Graph, verdict: Verdict) -> Explanation:
    lines = []
    if plan := verdict.plan:
        lines.append(
            f"{_count(len(graph.nodes), 'node')} in {_count(len(plan.kernels), 'kernel')}, "
            f"{decimal(plan.peak_bytes)} of device memory at the peak"
        )
        for number, kernel in enumerate(plan.kernels, 1):
            names = f"kernel {number}: {', '.join(kernel.nodes)}"
            lines.append(textwrap.fill(names, 100, initial_indent="  ", subsequent_indent="    "))
            if kernel.source:
                lines.append(textwrap.indent(kernel.source.rstrip(), "    "))
    else:
        lines.append("the plan depends on values that are known only when it runs")
    lines += [f"output {name}: {output.dtype} {list(output.shape)}" for name, output in verdict.outputs.items()]
    return Explanation("\n".join(lines))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
