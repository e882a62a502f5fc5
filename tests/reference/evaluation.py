"""Running the references by name, alone or as a graph."""

import graphlib

import numpy as np

from tests.reference import elementwise, images, indexing, layout, reductions
from tests.reference.numbers import is_number

OPERATORS = elementwise.OPERATORS | reductions.OPERATORS | layout.OPERATORS | indexing.OPERATORS | images.OPERATORS


def run(op, inputs, **params):
    """What the operator must answer for valid `inputs`, a dict of arrays and bare numbers."""
    operands = {name: given if is_number(given) else np.asarray(given) for name, given in inputs.items()}
    with np.errstate(all="ignore"):
        return np.array(OPERATORS[op](**operands, **params), order="C")


def evaluate(inputs, nodes, outputs, run=run):
    """The outputs by name of a graph whose nodes, in any order, are spelled as on the wire.

    Every node is run by itself. With a client's `run`, this gives the unfused answer of a server.
    """
    by_name = {node["name"]: node for node in nodes}
    reads = {
        name: [source for source in node["inputs"].values() if isinstance(source, str)]
        for name, node in by_name.items()
    }
    values = dict(inputs)
    for name in graphlib.TopologicalSorter(reads).static_order():
        if name in by_name:
            node = by_name[name]
            operands = {
                operand: values[source] if isinstance(source, str) else source
                for operand, source in node["inputs"].items()
            }
            values[name] = run(node["op"], operands, **node.get("params", {}))
    return {name: values[name] for name in outputs}
