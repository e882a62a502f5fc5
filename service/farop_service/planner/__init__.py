"""Pure functions from a graph to a plan: infer, fuse, lower, assign buffers. Validate and run both come here."""

import math

from farop.protocol import dtypes
from farop_service.ops import OPERATORS
from farop_service.plan import Target
from farop_service.planner.fuse import fuse
from farop_service.planner.graph import Fault, Graph, PlanLimits, Verdict
from farop_service.planner.infer import MAX_OPERANDS, Inference
from farop_service.planner.lower import lower
from farop_service.planner.memory import assign_buffers

MAX_FAULTS = 100
_MAX_VALUES = 16


def validate(graph: Graph, target: Target, limits: PlanLimits | None = None) -> Verdict:
    limits = limits or PlanLimits()
    nodes = sum(1 + len(node.inputs) // MAX_OPERANDS for node in graph.nodes)
    if (count := max(nodes, len(graph.outputs))) > limits.max_nodes:
        message = f"the graph counts as {count} nodes, but the limit is {limits.max_nodes}"
        return _refusal(Fault("too_many_nodes", "nodes", message, "max_nodes"))

    inferred = Inference(graph, target).run()
    if inferred.faults:
        return _refusal(*inferred.faults[:MAX_FAULTS])
    if len(inferred.outputs) < len(set(graph.outputs)):
        return Verdict((), inferred.predictions, None)

    groups = fuse(inferred.computed, inferred.outputs.values(), target)
    if (work := sum(group.work for group in groups)) > limits.max_work:
        message = f"the request needs about {work:.3g} operations, but the limit is {limits.max_work:.3g}"
        return _refusal(Fault("too_much_work", "", message, "max_work"))
    plan = assign_buffers(lower(groups, target), inferred.outputs, work)
    if (largest := max(plan.buffers)) > target.max_buffer_bytes:
        message = f"it needs a buffer of {largest} bytes, but one on this device holds {target.max_buffer_bytes}"
        return _refusal(Fault("tensor_too_large", "", message, "max_buffer_bytes"))
    return Verdict((), inferred.predictions, plan)


def _refusal(*faults: Fault) -> Verdict:
    return Verdict(faults, {}, None)


def value_inputs(graph: Graph) -> set[str]:
    """The inputs whose elements planning needs, as `Input.values`. They are tiny."""
    names = set()
    for node in graph.nodes:
        for operand in OPERATORS[node.op].inputs if node.op in OPERATORS else ():
            source = node.inputs.get(operand.name)
            given = graph.inputs.get(source) if operand.read_by_planner and isinstance(source, str) else None
            if given and dtypes.canonical(given.dtype) in dtypes.INTEGERS and math.prod(given.shape) <= _MAX_VALUES:
                names.add(str(source))
    return names
