"""Works out the dtype and shape of every value of a graph, and collects all the faults it can."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from farop.protocol import dtypes, json_codec
from farop.protocol.hints import suggestion
from farop_service.ops import OPERATORS
from farop_service.ops.base import Call, Invalid, Undetermined
from farop_service.plan import Shape, Spec, Target
from farop_service.planner import calls
from farop_service.planner.graph import Expectation, Fault, Graph, Input, Node, Number, Prediction
from farop_service.planner.order import in_order, quoted
from farop_service.planner.value import Computed, Value

MAX_ELEMENTS = 2**56
MAX_OPERANDS = 16
"""A variadic node with more than this becomes a tree of nodes, so that each kernel has room for its buffers."""


@dataclass
class Inference:
    graph: Graph
    target: Target
    faults: list[Fault] = field(default_factory=list)
    computed: list[Computed] = field(default_factory=list)
    """Operands first."""
    outputs: dict[str, Computed] = field(default_factory=dict)
    predictions: dict[str, Prediction] = field(default_factory=dict)
    undetermined: dict[str, Undetermined] = field(default_factory=dict)

    def run(self) -> "Inference":
        graph = self.graph
        inputs = {name: self._input(name, given) for name, given in graph.inputs.items()}
        values: dict[str, Value | None] = {node.name: None for node in graph.nodes} | inputs
        for place, node in in_order(graph, self.faults):
            path, label = ("", node.op) if graph.single else (f"nodes[{place}].", f"node {quoted(node.name)}")
            values[node.name] = self._node(node, values, path, label)
        if not graph.outputs:
            self.faults.append(Fault("no_outputs", "outputs", "outputs is empty; name at least one value"))
        for name in dict.fromkeys(graph.outputs):
            self._output(name, values)
        for name, expected in graph.expect.items():
            self._compare(name, expected)
        return self

    def _input(self, name: str, given: Input) -> Value | None:
        dtype = dtypes.canonical(given.dtype)
        found = len(self.faults)
        if dtype is None:
            message = f"{name[:80]} has the unknown dtype {quoted(given.dtype)}; use one of {', '.join(dtypes.ALL)}"
            self.faults.append(Fault("invalid_dtype", f"inputs.{name}.dtype", message))
        spec = Spec(dtype or "bool", tuple(given.shape))
        if problem := self._unrepresentable(spec):
            self.faults.append(Fault(problem[0], f"inputs.{name}", f"{name[:80]} {problem[1]}"))
        return Value(name, spec) if len(self.faults) == found else None

    def _unrepresentable(self, spec: Spec) -> tuple[str, str] | None:
        if len(spec.shape) > dtypes.MAX_RANK:
            return "invalid_shape", f"has rank {len(spec.shape)}, but the limit is {dtypes.MAX_RANK}"
        if any(extent < 0 for extent in spec.shape):
            return "invalid_shape", f"has a negative size in its shape {list(spec.shape)}"
        if math.prod(extent or 1 for extent in spec.shape) > MAX_ELEMENTS:
            return "invalid_shape", f"has shape {quoted(list(spec.shape))}, whose sizes multiply to more than 2^56"
        if spec.dtype == "float64" and not self.target.float64:
            return "invalid_dtype", "is float64, which this device lacks"
        return None

    def _node(self, node: Node, values: dict[str, Value | None], path: str, label: str) -> Computed | None:
        problems: list[Invalid] = []
        given: dict[str, Value | Number | None] = {}
        for name, source in node.inputs.items():
            given[name] = values.get(source) if isinstance(source, str) else source
            if not isinstance(source, str) or source in values:
                continue
            if (number := json_codec.non_finite(source)) is not None:  # Strict JSON has no other way to write one.
                given[name] = number
            else:
                message = f"it reads {quoted(source)}, which is neither an input nor a node"
                problems.append(Invalid(f"inputs.{name}", message, "unknown_name"))
        value = None
        if (op := OPERATORS.get(node.op)) is None:
            message = f"there is no operator {quoted(node.op)}{suggestion(node.op, OPERATORS)}"
            problems.append(Invalid("op", message, "unknown_operator"))
        elif bound := calls.bind(op, given, node.params, self.target, problems):
            label = label if self.graph.single else f"{label} ({op.name})"
            call, operands = bound
            value = Computed(node.name, call.output, op=op, call=call, operands=operands, path=path, label=label)
            call.faults = problems
            try:
                self._apply_rule(value)
            except Invalid as fault:
                problems.append(fault)
            except Undetermined as open_ended:
                self.undetermined[node.name] = open_ended
                value = None
        self.faults += [Fault(fault.code, path + fault.path, f"{label}: {fault.message}") for fault in problems]
        if problems or value is None:
            return None
        self._add(value)
        return value

    def _apply_rule(self, value: Computed) -> None:
        op, call = value.op, value.call
        known = {}
        for name in (operand.name for operand in op.inputs if operand.read_by_planner and operand.name in call.inputs):
            if isinstance(source := value.operands[name], Computed):
                message = f"{name} decides the output's shape, so it must be an input of the request, not a node"
                raise Invalid(f"inputs.{name}", message, "invalid_input")
            if (elements := self.graph.inputs[source.name].values) is not None:
                known[name] = elements
        call.values = known
        value.spec = call.output = op.infer(call)
        if problem := self._unrepresentable(value.spec):
            raise Invalid("inputs", f"the output {problem[1]}", problem[0])
        if not call.faults and (updated := op.updated_operand(call)):
            if not self.graph.single:
                raise Invalid("params.in_place", "in_place cannot be used inside a graph; call the operator on its own")
            if not self.graph.inputs[value.operands[updated].name].resident:
                raise Invalid("params.in_place", f"in_place needs {updated} to be a resident tensor, given by its id")

    def _add(self, value: Computed) -> None:
        def join(parts: list[Value]) -> Computed:
            operands = {f"{value.op.inputs[0].name}{i}": part for i, part in enumerate(parts)}
            specs = {name: part.spec for name, part in operands.items()}
            call = Call(value.call.params, specs, value.call.dtype, self.target)
            call.output = value.op.infer(call)
            return Computed(value.name, call.output, op=value.op, call=call, operands=operands)

        while len(parts := list(value.operands.values())) > MAX_OPERANDS:
            level = [join(parts[start : start + MAX_OPERANDS]) for start in range(0, len(parts), MAX_OPERANDS)]
            self.computed += level
            top = join([*level])
            value.operands, value.call = top.operands, top.call
        self.computed.append(value)

    def _output(self, name: str, values: dict[str, Value | None]) -> None:
        value = values.get(name)
        if name not in values:
            message = f"the output {quoted(name)} is neither an input nor a node"
            self.faults.append(Fault("unknown_name", "outputs", message))
        elif value is not None and not isinstance(value, Computed):
            # An input that is also an output is copied, so that each output has a buffer of its own.
            value = self._node(Node(name, "cast", {"x": name}, {"to": value.spec.dtype}), values, "", name)
        if isinstance(value, Computed):
            self.outputs[name] = value
            self.predictions[name] = Prediction(*value.spec)
        elif open_ended := self.undetermined.get(name):
            self.predictions[name] = Prediction(open_ended.dtype, open_ended.shape)

    def _compare(self, name: str, expected: Expectation) -> None:
        def refuse(where: str, message: str) -> None:
            self.faults.append(Fault("expectation_failed", f"expect.{name}{where}", message))

        if (predicted := self.predictions.get(name)) is None:
            if name not in self.graph.outputs:
                refuse("", f"expect names {quoted(name)}, which is not an output")
            return
        if expected.dtype is not None and dtypes.canonical(expected.dtype) != predicted.dtype:
            refuse(".dtype", f"{name[:80]} is expected to be {quoted(expected.dtype)}, but will be {predicted.dtype}")
        possible = self.undetermined[name].possible if name in self.undetermined else None
        if expected.shape is not None and not _agrees(tuple(expected.shape), predicted.shape, possible):
            outcome = "no values of the inputs give that" if possible else f"it will have {list(predicted.shape)}"
            refuse(".shape", f"{name[:80]} is expected to have shape {quoted(list(expected.shape))}, but {outcome}")


def _agrees(
    expected: tuple[int | None, ...], predicted: tuple[int | None, ...], possible: Callable[[Shape], bool] | None
) -> bool:
    if len(expected) != len(predicted):
        return False
    if any(a is not None and b is not None and a != b for a, b in zip(expected, predicted, strict=True)):
        return False
    sizes = tuple(extent for extent in expected if extent is not None)
    return possible is None or len(sizes) < len(expected) or possible(sizes)
