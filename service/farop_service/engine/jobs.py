"""What the engine is asked to do, and what it hands back. Every form of request becomes a Job."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

from farop.protocol.models import Destination
from farop_service import planner
from farop_service.plan import Spec
from farop_service.planner.graph import Fault, Graph, Input
from farop_service.runtime import Contents

DEFAULT_TTL = 3600.0


class Inline(NamedTuple):
    """Its bytes are in memory: little-endian, in C order."""

    spec: Spec
    data: memoryview


class Streamed(NamedTuple):
    """Its bytes are still to come, in the request's payload. Two may coincide, but not otherwise overlap."""

    spec: Spec
    offset: int


class Shared(NamedTuple):
    spec: Spec
    region: str
    offset: int


class Resident(NamedTuple):
    id: str
    version: int | None = None
    dtype: str | None = None
    """If given, it is checked; and so is the shape."""
    shape: tuple[int, ...] | None = None


class Described(NamedTuple):
    """It has no bytes, which is enough for validate. Its spec is unchecked."""

    spec: Spec


Given = Inline | Streamed | Shared | Resident | Described


class Span(NamedTuple):
    offset: int
    nbytes: int
    names: list[str]
    """The inputs that these bytes are."""


class Payload(Protocol):
    """The raw bytes of a request, in the order in which they arrive."""

    async def read_into(self, target: memoryview) -> None: ...

    async def skip_to(self, offset: int) -> None: ...

    async def finish(self) -> None:
        """Passes over the rest, and raises if the length was not the one promised."""


@dataclass(frozen=True)
class Job:
    """One that has no Inline input holds no data, so it can be kept and run again with another payload."""

    graph: Graph
    """The engine fills in its inputs."""
    inputs: Mapping[str, Given]
    keep: frozenset[str] = frozenset()
    ttl: float | None = None
    into: Mapping[str, Destination] = field(default_factory=dict)
    source: bool = False
    """Validate is to show the generated source."""
    faults: tuple[Fault, ...] = ()
    """Those found in reading the request."""

    @cached_property
    def digest(self) -> bytes:
        """Stands for the graph in cache keys. repr tells 1 from 1.0 and True, which equality does not."""
        graph = self.graph
        text = repr((graph.nodes, graph.outputs, graph.expect, graph.single, list(self.inputs)))
        return hashlib.blake2b(text.encode(), digest_size=16).digest()

    @cached_property
    def value_inputs(self) -> set[str]:
        """The inputs whose elements planning may need: a resident one only if it turns out to be small enough."""
        return planner.value_inputs(self.graph_with(self.described))

    @cached_property
    def described(self) -> dict[str, Input]:
        """The inputs as the planner takes them. A resident one stands as an integer, until it is looked up."""
        return {name: Input(*getattr(given, "spec", ("int32", ()))) for name, given in self.inputs.items()}

    @cached_property
    def unstreamed(self) -> dict[str, Given]:
        return {name: given for name, given in self.inputs.items() if not isinstance(given, Streamed)}

    @cached_property
    def spans(self) -> list[Span]:
        """The parts of the payload, in order."""
        names = defaultdict(list)
        for name, given in self.inputs.items():
            if isinstance(given, Streamed):
                names[given.offset, given.spec.nbytes].append(name)
        return [Span(*place, sharers) for place, sharers in sorted(names.items())]

    def graph_with(self, inputs: Mapping[str, Input]) -> Graph:
        return replace(self.graph, inputs=inputs)

    @cached_property
    def may_update(self) -> bool:
        return self.graph.single and bool(self.graph.nodes[0].params.get("in_place"))

    @cached_property
    def addresses_by_data(self) -> bool:
        """Whether the elements of some tensor decide where a kernel reads or writes."""
        return any("indices" in node.inputs for node in self.graph.nodes)


class Returned(NamedTuple):
    spec: Spec
    contents: Contents


class Kept(NamedTuple):
    spec: Spec
    id: str
    expires_in: float
    version: int


class Written(NamedTuple):
    """It is in the caller's shared memory."""

    spec: Spec
    region: str
    offset: int


Output = Returned | Kept | Written
