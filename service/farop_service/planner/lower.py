"""Turns groups of fused nodes into launches."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from farop.protocol.dtypes import ITEMSIZE, UNSIGNED
from farop_service.codegen.affine import NEVER
from farop_service.codegen.expr import Constant, Expr, Gate, Load, Pointer, Size, Store, all_of
from farop_service.codegen.map import lower_map
from farop_service.codegen.position import Position
from farop_service.codegen.scalar import STORED_TYPE, Reader, Scalar
from farop_service.plan import CHECK_RECORD, IndexCheck, Launch, Spec, Target
from farop_service.planner.fuse import Group
from farop_service.planner.value import Computed, Value

_STATUS = 0

Memo = dict[Hashable, Scalar]


@dataclass
class Program:
    """Launches over numbered buffers, one for each stored value. `memory.py` then decides which can be shared."""

    target: Target
    sizes: list[int] = field(default_factory=lambda: [0])
    buffers: dict[Value, int] = field(default_factory=dict)
    launches: list[Launch] = field(default_factory=list)
    checks: dict[Computed, tuple[int, IndexCheck]] = field(default_factory=dict)
    """Each with the number of its record."""

    @property
    def status(self) -> int | None:
        return _STATUS if self.checks else None

    def allocate(self, nbytes: int) -> int:
        self.sizes.append(nbytes)
        return len(self.sizes) - 1

    def buffer_of(self, value: Value) -> int:
        if isinstance(value, Computed) and (updated := value.op.updated_operand(value.call)):
            value = value.operands[updated]
        if value not in self.buffers:
            self.buffers[value] = self.allocate(value.spec.nbytes)
        return self.buffers[value]

    def pointer(self, value: Value, written: bool = False) -> Pointer:
        dtype = value.spec.dtype
        return Pointer(self.buffer_of(value), STORED_TYPE[dtype], ITEMSIZE[dtype], value.spec.size, written)

    def record(self, value: Computed) -> Expr | None:
        """Where the node reports a bad index, if it checks any."""
        if (rule := value.op.index_rule(value.call)) is None:
            return None
        dtype, shape = value.call.inputs[rule.operand]
        path = f"{value.path}inputs.{rule.operand}"
        check = IndexCheck(path, value.label, shape, rule.axes, rule.sizes, dtype in UNSIGNED)
        number, _ = self.checks.setdefault(value, (len(self.checks), check))
        self.sizes[_STATUS] = len(self.checks) * CHECK_RECORD.size
        word = Size(number * CHECK_RECORD.size // 4)
        return Expr("record_pointer", "{} + {}", Pointer(_STATUS, "uint", 4, 0, written=True), word)


def lower(groups: Sequence[Group], target: Target) -> Program:
    program = Program(target)
    for group in groups:
        region, anchor = FusedRegion(group, program), group.anchor
        if anchor is not None and (anchor.spec.size or anchor.op.index_rule(anchor.call)):
            anchor.op.lower(anchor.call, region)
        elif region.result.size:
            lower_map(region)
    return program


class FusedRegion:
    """The planner's side of `codegen.region.Region`."""

    def __init__(self, group: Group, program: Program) -> None:
        self._group = group
        self._program = program
        self._members = set(group.members)
        self._names = tuple(dict.fromkeys(member.name for member in reversed(group.members)))
        self._leaves: dict[Value, Pointer | Constant] = {}
        self._records = {member: program.record(member) for member in reversed(group.members)}
        self.target = program.target
        self.result: Spec = (group.anchor or group.stores[0]).spec
        own = [self.result, *(group.anchor.call.inputs.values() if group.anchor else ())]
        self.tuned = max(spec.size for spec in own) >= self.target.tuned_from
        self.has_epilogue = group.stores != [group.anchor]

    @property
    def _anchor(self) -> Computed:
        assert self._group.anchor is not None
        return self._group.anchor

    def read(self, reader: Reader[Sequence[Scalar]]) -> Sequence[Scalar]:
        elements: Sequence[Scalar] = self._answer(self._anchor, reader, {})
        return elements

    def finish(self, positions: Sequence[Position], results: Sequence[Scalar] | None) -> list[Store]:
        memo: Memo = {}
        if results is not None:
            memo = {(self._anchor, p.flat.key, ()): result for p, result in zip(positions, results, strict=True)}
        stores = []
        for value in self._group.stores:
            pointer = self._program.pointer(value, written=True)
            for position in positions:
                key = value, position.flat.key, ()
                if key not in memo:
                    memo[key] = self._answer(value, self._element(value, position), memo)
                stores.append(Store(pointer, position.flat.address, memo[key].stored))
        return stores

    def operand(self, name: str) -> Pointer:
        return self._program.pointer(self._anchor.operands[name])

    def output(self) -> Pointer:
        assert not self.has_epilogue
        return self._program.pointer(self._anchor, written=True)

    def scratch(self, ctype: str, itemsize: int, length: int) -> Pointer:
        return Pointer(self._program.allocate(itemsize * length), ctype, itemsize, length, written=True)

    def check_record(self) -> Expr:
        record = self._records[self._anchor]
        assert record is not None
        return record

    def add(self, launch: Launch) -> None:
        if all(launch.global_size):
            self._program.launches.append(replace(launch, nodes=self._names))

    def _element(self, value: Computed, position: Position, gate: Gate = ()) -> Reader[Scalar]:
        record = self._records[value]
        if record and gate:
            # Behind a shut gate an index is junk, and must not be reported.
            record = Expr(record.ctype, "{} ? {} : 0", all_of(gate), record)
        return value.op.element(value.call, position.reshaped(value.spec.shape), record)

    def _answer(self, owner: Computed, reader: Reader[Any], memo: Memo) -> Any:
        """Runs a reader to its end, and those of the fused producers that it asks for, on a stack of our own."""
        stack: list[tuple[Computed, Reader[Any], Gate, Hashable]] = [(owner, reader, (), None)]
        answer: Any = None
        while True:
            value, reader, outer_gate, key = stack[-1]
            try:
                name, position, gate = reader.send(answer)
            except StopIteration as finished:
                stack.pop()
                if not stack:
                    return finished.value
                answer = memo[key] = finished.value
                continue
            operand = value.operands[name]
            gate = tuple(dict.fromkeys(outer_gate + gate))
            key = operand, position.flat.key, gate
            if key in memo:
                answer = memo[key]
            elif not operand.spec.size or NEVER in gate:
                answer = Scalar.zero(operand.spec.dtype)
            elif isinstance(operand, Computed) and operand in self._members:
                stack.append((operand, self._element(operand, position, gate), gate, key))
                answer = None
            else:
                answer = memo[key] = self._fetch(operand, position, gate)

    def _fetch(self, value: Value, position: Position, gate: Gate) -> Scalar:
        dtype = value.spec.dtype
        if value not in self._leaves:
            number = value.number
            self._leaves[value] = (
                self._program.pointer(value) if number is None else Constant(STORED_TYPE[dtype], number)
            )
        leaf = self._leaves[value]
        return Scalar.from_stored(dtype, Load(leaf, position.flat.address, gate) if isinstance(leaf, Pointer) else leaf)
