"""Decides which nodes share a kernel.

One sweep from the outputs back to the inputs. By the time that a node is reached, all its readers have a group,
and it either joins theirs or is stored. A node only ever joins a group that runs no later than its readers, so the
groups cannot form a cycle.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from farop_service.plan import Target
from farop_service.planner.value import Computed, Value

MAX_WEIGHT = 128
"""Nodes in one kernel, each counted as often as its code appears. Compile time grows faster than this does."""
MAX_COPIES = 64
MAX_REPEATS = 4
"""The kernels that may each compute a shared value for themselves, when that moves fewer bytes than storing it."""
MAX_REPEATED_NODES = 16

_IN_STEP: dict[Hashable, int] = {"in step": 1}


@dataclass(eq=False)
class Group:
    """The nodes of one kernel, or of one anchor's kernels."""

    serial: int
    """Groups with higher numbers run first."""
    anchor: Computed | None = None
    members: list[Computed] = field(default_factory=list)
    """Readers first."""
    stores: list[Computed] = field(default_factory=list)
    loads: set[Value] = field(default_factory=set)
    weight: int = 0

    @property
    def work(self) -> int:
        """Inline nodes run once for each element that is stored or that the anchor reads, whatever their own size."""
        read = self.anchor.operands.values() if self.anchor else ()
        span = max(value.spec.size for value in (*self.stores, *read))
        return span * self.weight + (self.anchor.op.work(self.anchor.call) if self.anchor else 0)


@dataclass
class _Use:
    """How one group reads one value."""

    places: dict[Hashable, int] = field(default_factory=dict)
    """The different positions that it is read at, each with its number of copies in the code."""
    rereads: bool = False
    partial: bool = False
    buffer: bool = False

    @property
    def copies(self) -> int:
        return sum(self.places.values())


def fuse(computed: Sequence[Computed], outputs: Iterable[Computed], target: Target) -> list[Group]:
    """The groups in the order that they run. Nodes that no output needs are dropped."""
    return _Fuser(computed, target).run(set(outputs))


class _Fuser:
    def __init__(self, computed: Sequence[Computed], target: Target) -> None:
        self._computed = computed
        # Half of the parameter space is left for sizes.
        self._max_buffers = min(target.max_parameter_bytes // 16, 64)
        self._groups: list[Group] = []
        self._uses: dict[Value, dict[Group, _Use]] = defaultdict(dict)
        self._repeatable = _cheaper_to_repeat(computed)
        self._family = _families(computed)
        self._group_of_family: dict[Value, Group] = {}

    def run(self, outputs: set[Computed]) -> list[Group]:
        for value in reversed(self._computed):
            uses = self._uses.pop(value, {})
            if uses or value in outputs:
                self._place(value, uses, value in outputs)
        return self._groups[::-1]

    def _place(self, value: Computed, uses: dict[Group, _Use], is_output: bool) -> None:
        inline = value.op.is_inline(value.call)
        unstored = not is_output and len(uses) <= (MAX_REPEATS if value in self._repeatable else 1)
        if inline and unstored and all(self._accepts(group, value, use) for group, use in uses.items()):
            for reader, use in uses.items():
                self._join(reader, value, use)
            return

        # It can still share a kernel with its first reader, or with a sibling output, if it lines up with their stores.
        use = _Use(dict(_IN_STEP))
        group = max(uses, key=lambda g: g.serial) if uses else self._group_of_family.get(self._family[value])
        lines_up = group is not None and uses.get(group, use) == use
        if group is None or not lines_up or (group.anchor and not inline) or not self._has_room(group, value, use):
            group = Group(len(self._groups))
            self._groups.append(group)
            self._group_of_family.setdefault(self._family[value], group)
        if is_output or uses.keys() != {group}:
            group.stores.append(value)
        if not inline:
            group.anchor = value
        self._join(group, value, use)

    def _accepts(self, group: Group, value: Computed, use: _Use) -> bool:
        if use.buffer or (use.rereads and not value.op.free) or (use.partial and value.op.index_rule(value.call)):
            return False
        return use.copies <= MAX_COPIES and self._has_room(group, value, use)

    def _has_room(self, group: Group, value: Computed, use: _Use) -> bool:
        buffers = len(group.loads) + len(group.stores) + len(value.operands)
        return group.weight + _weight(value, use) <= MAX_WEIGHT and buffers <= self._max_buffers

    def _join(self, group: Group, value: Computed, use: _Use) -> None:
        group.members.append(value)
        group.weight += _weight(value, use)
        group.loads.discard(value)
        for name, operand in value.operands.items():
            if operand.number is None:
                group.loads.add(operand)
            access = value.op.access(value.call, name)
            passed = self._uses[operand].setdefault(group, _Use())
            passed.places |= use.places if access.in_step else {(value, name): use.copies * access.copies}
            passed.rereads |= use.rereads or access.rereads
            passed.partial |= use.partial or access.partial or not value.spec.size
            passed.buffer |= access.buffer


def _weight(value: Computed, use: _Use) -> int:
    reads = sum(value.op.access(value.call, name).copies for name in value.operands)
    return use.copies * max(reads // 2, 1)


def _cheaper_to_repeat(computed: Sequence[Computed]) -> set[Value]:
    """The values that take about as many bytes to compute from memory as to load, and not much arithmetic."""
    footprints: dict[Value, tuple[int, int]] = {}
    for value in computed:
        if value.op.is_inline(value.call):
            sources = [footprints.get(operand, (operand.spec.nbytes, 0)) for operand in set(value.operands.values())]
            nbytes, nodes = sum(source[0] for source in sources), 1 + sum(source[1] for source in sources)
            # A slice of a large tensor loads no more than it shows.
            shows_part = value.op.free and nodes == 1 and value.spec.dtype == value.call.dtype
            if nodes <= MAX_REPEATED_NODES and (shows_part or nbytes <= value.spec.nbytes * 5 // 4 + 64):
                footprints[value] = min(nbytes, value.spec.nbytes), nodes
    return set(footprints)


def _families(computed: Sequence[Computed]) -> dict[Value, Value]:
    """For each node, one representative of all the values that in-step reads connect it to."""
    parents: dict[Value, Value] = {}

    def root(value: Value) -> Value:
        while (parent := parents.get(value, value)) is not value:
            parents[value] = parents.get(parent, parent)
            value = parent
        return value

    for value in computed:
        for name, operand in value.operands.items():
            if value.op.access(value.call, name).in_step:
                parents[root(value)] = root(operand)
    return {value: root(value) for value in computed}
