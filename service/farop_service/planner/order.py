"""The wiring of a graph: names, and an order in which its nodes can run."""

from farop_service.planner.graph import Fault, Graph, Node


def quoted(text: object) -> str:
    """A caller's name or value, short enough for a message."""
    shown = repr(text)
    return shown if len(shown) <= 80 else f"{shown[:77]}..."


def in_order(graph: Graph, faults: list[Fault]) -> list[tuple[int, Node]]:
    """The nodes that can run, each with its place in the request, operands first."""
    if graph.single:
        return list(enumerate(graph.nodes))
    places: dict[str, int] = {}
    for place, node in enumerate(graph.nodes):
        if node.name in places or node.name in graph.inputs:
            message = f"the name {quoted(node.name)} is taken by {'a node' if node.name in places else 'an input'}"
            faults.append(Fault("duplicate_name", f"nodes[{place}].name", message))
        else:
            places[node.name] = place

    def producers(place: int) -> list[int]:
        sources = graph.nodes[place].inputs.values()
        return [places[source] for source in sources if isinstance(source, str) and source in places]

    # Depth first, so that a value is used soon after it is made and its buffer is freed early.
    ordered: list[tuple[int, Node]] = []
    finished: dict[int, bool] = {}
    for root in places.values():
        path = [] if root in finished else [(root, iter(producers(root)))]
        while path:
            place, pending = path[-1]
            finished[place] = False
            following = next(pending, None)
            if following is None:
                finished[place] = True
                ordered.append((place, graph.nodes[path.pop()[0]]))
            elif following not in finished:
                path.append((following, iter(producers(following))))
            elif not finished[following]:
                reader, read = quoted(graph.nodes[place].name), quoted(graph.nodes[following].name)
                message = f"node {reader} reads {read}, which depends on it: a graph cannot have a cycle"
                faults.append(Fault("cycle", f"nodes[{place}].inputs", message))
    return ordered
