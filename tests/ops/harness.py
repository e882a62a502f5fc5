"""Plans and runs graphs in this process, so that a test can force each style of kernel on small inputs."""

import dataclasses
import functools
import zlib

import numpy as np

from farop.protocol import dtypes
from farop_service import planner
from farop_service.planner.graph import Graph, Input, Node
from farop_service.runtime.direct import Direct
from tests import reference

STYLES = ("generic", "tuned", "twin")


@functools.cache
def device():
    return Direct()


class Runner:
    """`generic` and `tuned` are the device's own kernels for small and for large tensors. `twin` is the tuned kernels
    of a GPU without PTX, which any device can run. Keywords override fields of the Target."""

    def __init__(self, style, **overrides):
        fields = {"generic": {"tuned_from": 2**62}, "tuned": {"tuned_from": 0}}.get(style)
        fields = fields or {"tuned_from": 0, "gpu": True, "ptx": 0, "max_group_size": 256, "local_bytes": 48 << 10}
        self.target = dataclasses.replace(device().target, **fields | overrides)

    def with_target(self, **overrides):
        return Runner("generic", **dataclasses.asdict(self.target) | overrides)

    def plan(self, graph):
        verdict = planner.validate(graph, self.target)
        assert not verdict.faults, verdict.faults
        return verdict.plan

    def run(self, op, inputs, **params):
        return device().run(self.plan(operator_graph(op, inputs, **params)), inputs).outputs["y"]

    def run_graph(self, inputs, nodes, outputs):
        """`nodes` are in their wire form."""
        return device().run(self.plan(wire_graph(inputs, nodes, outputs)), inputs).outputs

    def check(self, op, inputs, **params):
        reference.check(op, self.run(op, inputs, **params), inputs, **params)

    def check_fused(self, inputs, nodes, outputs):
        """Fused equals unfused, bit for bit. Returns the number of launches."""
        fused = self.run_graph(inputs, nodes, outputs)
        unfused = reference.evaluate(inputs, nodes, outputs, run=self.run)
        for name in outputs:
            reference.assert_same_bits(fused[name], unfused[name])
        return len(self.plan(wire_graph(inputs, nodes, outputs)).launches)


def described(given):
    if isinstance(given, bool | int | float | Input):
        return given
    values = tuple(given.ravel().tolist()) if given.size <= 2 and given.dtype.kind in "iu" else None
    return Input(given.dtype.name, given.shape, values=values)


def operator_graph(op, inputs, **params):
    return Graph.of_operator(op, {name: described(given) for name, given in inputs.items()}, params)


def wire_graph(inputs, nodes, outputs):
    wired = [Node(n["name"], n["op"], n["inputs"], n.get("params", {})) for n in nodes]
    return Graph({name: described(given) for name, given in inputs.items()}, wired, outputs)


def node(name, op, params=None, **inputs):
    return {"name": name, "op": op, "inputs": inputs, "params": params or {}}


def chain(*steps):
    """Nodes that pass `x` through each `op` or `(op, params)` in turn, ending in `y`."""
    names = ["x", *(f"n{i}" for i in range(len(steps) - 1)), "y"]
    pairs = [(step, None) if isinstance(step, str) else step for step in steps]
    return [node(names[i + 1], op, params, x=names[i]) for i, (op, params) in enumerate(pairs)]


def sample(dtype, *shape, seed=0):
    """Floats are normal with deviation 3; integers cover their whole range."""
    rng = np.random.default_rng([seed, zlib.crc32(repr((dtype, shape)).encode())])
    if dtype in dtypes.FLOATS:
        return np.asarray(3 * rng.standard_normal(shape)).astype(dtypes.NUMPY[dtype])
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
