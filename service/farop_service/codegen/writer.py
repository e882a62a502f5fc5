"""Writes a DAG of expressions as the body of a function, merging neighbouring loads and stores into vectors."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from farop_service.codegen.affine import displacement
from farop_service.codegen.arguments import Arguments
from farop_service.codegen.expr import Address, Constant, Expr, Library, Load, Name, Pointer, Size, Store

VECTOR_BYTES = 16


def reachable(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression under the roots, operands first."""
    ordered: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, ready = stack.pop()
        if ready:
            ordered.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((operand, False) for operand in reversed(expr.operands))
    return ordered


class Writer:
    def __init__(self, arguments: Arguments, libraries: dict[Library, None], vector_bytes: int) -> None:
        self._arguments = arguments
        self._libraries = libraries
        self._vector_bytes = vector_bytes
        self._lines: list[str] = []
        self._names: dict[Expr, str] = {}
        self._statements: dict[tuple[str, str], str] = {}
        self._loaded: dict[Hashable, set[int]] = defaultdict(set)

    def write(self, results: Sequence[Expr], stores: Sequence[Store]) -> str:
        """Statements that set `values[i]` to each result and make the stores."""
        roots = [*results, *(e for store in stores for e in (store.pointer, store.address.base, store.value))]
        everything = reachable(roots)
        loads = [expr for expr in everything if isinstance(expr, Load)]
        for load in loads:
            self._loaded[load.pointer.buffer, load.address.base, load.gate].add(load.address.offset)
        # Loads come first, so that they are all in flight before anything waits for one.
        for expr in (*reachable(loads), *everything):
            if expr not in self._names:
                self._names[expr] = self._name(expr)
        self._lines += [f"values[{lane}] = {self._names[result]};" for lane, result in enumerate(results)]
        self._store(stores)
        return "".join(f"    {line}\n" for line in self._lines)

    def _name(self, expr: Expr) -> str:
        if isinstance(expr, Name):
            return expr.template
        if isinstance(expr, Size | Constant):
            return self._arguments.scalar(expr)
        if isinstance(expr, Pointer):
            return self._arguments.pointer(expr)
        if isinstance(expr, Load):
            return self._load(expr)
        if expr.library:
            self._libraries[expr.library] = None
        return self._declare(expr.ctype, expr.template.format(*(self._names[operand] for operand in expr.operands)))

    def _declare(self, ctype: str, text: str) -> str:
        if (ctype, text) not in self._statements:
            name = self._statements[ctype, text] = f"t{len(self._statements)}"
            self._lines.append(f"const {ctype} {name} = {text};")
        return self._statements[ctype, text]

    def _widths(self, pointer: Pointer, address: Address) -> Iterator[int]:
        """The numbers of elements that one aligned access could move, largest first."""
        width = math.gcd(max(self._vector_bytes // pointer.itemsize, 1), address.alignment)
        while width > 1:
            yield width
            width //= 2

    def _place(self, pointer: Pointer, base: Expr, offset: int) -> str:
        place = f"{self._names[pointer]} + {self._names[base]}"
        return f"({place} + {self._name(displacement(offset))})" if offset else f"({place})"

    def _load(self, load: Load) -> str:
        pointer, (base, offset, _) = load.pointer, load.address
        wanted = self._loaded[pointer.buffer, base, load.gate]
        for width in self._widths(pointer, load.address):
            start = offset - offset % width
            used = [neighbour - start for neighbour in range(start, start + width) if neighbour in wanted]
            # A vector may hold unwanted elements only if no vector can straddle the end of the buffer.
            if len(used) == width or (used[0] < width // 2 <= used[-1] and pointer.length % width == 0):
                carrier = _carrier(width * pointer.itemsize)
                fetch = f"*(global const {carrier} *){self._place(pointer, base, start)}"
                vector = self._declare(carrier, self._gated(load, fetch, f"({carrier})0"))
                return self._declare(pointer.ctype, _extract(vector, width, offset - start, pointer))
        return self._declare(pointer.ctype, self._gated(load, f"*{self._place(pointer, base, offset)}", "0"))

    def _gated(self, load: Load, fetch: str, zero: str) -> str:
        return f"{' & '.join(self._names[c] for c in load.gate)} ? {fetch} : {zero}" if load.gate else fetch

    def _store(self, stores: Sequence[Store]) -> None:
        pending = {(s.pointer.buffer, s.address.base, s.address.offset): self._names[s.value] for s in stores}
        for pointer, address, _ in stores:
            for width in (*self._widths(pointer, address), 1):
                start = address.offset - address.offset % width
                keys = [(pointer.buffer, address.base, start + lane) for lane in range(width)]
                if all(key in pending for key in keys):
                    values = [pending.pop(key) for key in keys]
                    place = self._place(pointer, address.base, start)
                    if width > 1:
                        place = f"(global {_carrier(width * pointer.itemsize)} *){place}"
                    value = f"WHOLE({_combine(values, pointer)})" if width > 1 else values[0]
                    self._lines.append(f"*{place} = {value};")
                    break


# Vectors travel as 32-bit words: NVIDIA's compiler splits wide accesses of narrower types.
def _carrier(nbytes: int) -> str:
    return {2: "ushort", 4: "uint"}.get(nbytes) or f"uint{nbytes // 4}"


def _extract(vector: str, width: int, lane: int, pointer: Pointer) -> str:
    word, byte = divmod(lane * pointer.itemsize, 4)
    if pointer.itemsize == 8:
        return f"as_{pointer.ctype}({vector}.s{word}{word + 1})"
    bits = f"{vector}.s{word}" if width * pointer.itemsize > 4 else vector
    return f"as_{pointer.ctype}({bits})" if pointer.itemsize == 4 else f"({pointer.ctype})({bits} >> {8 * byte})"


def _combine(values: Sequence[str], pointer: Pointer) -> str:
    if pointer.itemsize >= 4:
        words = [f"as_{_carrier(pointer.itemsize)}({value})" for value in values]
    else:
        per_word = 4 // pointer.itemsize
        unsigned = "uchar" if pointer.itemsize == 1 else "ushort"
        fields = [f"(uint)({unsigned}){v} << {8 * pointer.itemsize * (i % per_word)}" for i, v in enumerate(values)]
        words = [" | ".join(fields[start : start + per_word]) for start in range(0, len(fields), per_word)]
    return f"({_carrier(len(values) * pointer.itemsize)})({', '.join(words)})"
