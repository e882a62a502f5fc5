"""A kernel's arguments: buffers first, then scalars."""

from collections.abc import Hashable

from farop_service.codegen.expr import Constant, Pointer, Size

_WIDTHS = {"int": 4, "uint": 4, "long": 8, "ulong": 8}
_UNSIGNED_OF_WIDTH = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


class Arguments:
    """Names arguments by their order of first use, so that the source depends on no buffer number or value."""

    def __init__(self) -> None:
        self._pointers: dict[int, tuple[str, Pointer]] = {}
        self._written: set[int] = set()
        self._scalars: dict[Hashable, tuple[str, Size | Constant]] = {}

    def pointer(self, pointer: Pointer, name: str | None = None) -> str:
        """A buffer is passed once however it is used, as `restrict` demands."""
        if pointer.written:
            self._written.add(pointer.buffer)
        return self._pointers.setdefault(pointer.buffer, (name or f"b{len(self._pointers)}", pointer))[0]

    def scalar(self, scalar: Size | Constant, name: str | None = None) -> str:
        shared = isinstance(scalar, Size) and scalar.role is not None
        key = (scalar.value, scalar.role, scalar.ctype) if shared and isinstance(scalar, Size) else scalar
        return self._scalars.setdefault(key, (name or f"s{len(self._scalars)}", scalar))[0]

    @property
    def buffers(self) -> tuple[int, ...]:
        return tuple(self._pointers)

    def declare(self, index_bytes: int, max_bytes: int) -> tuple[str, tuple[bytes, ...]]:
        """The definitions of PARAMS and ARGS, and the scalars to pass. Scalars beyond `max_bytes` become literals."""
        declared = {
            name: f"global {'' if buffer in self._written else 'const '}{pointer.ctype} *restrict {name}"
            for buffer, (name, pointer) in self._pointers.items()
        }
        used = 8 * len(declared)
        literals = []
        passed = []
        for name, scalar in self._scalars.values():
            if isinstance(scalar, Size):
                width = _WIDTHS.get(scalar.ctype, index_bytes)
                data = (scalar.value % (1 << 8 * width)).to_bytes(width, "little")
            else:
                data = scalar.data
            used += -used % len(data) + len(data)
            if used <= max_bytes:
                declared[name] = f"const {scalar.ctype} {name}"
                passed.append(data)
            else:
                bits = f"({_UNSIGNED_OF_WIDTH[len(data)]}){int.from_bytes(data, 'little')}UL"
                value = f"({scalar.ctype}){bits}" if isinstance(scalar, Size) else f"as_{scalar.ctype}({bits})"
                literals.append(f"#define {name} ({value})")
        lines = [f"#define PARAMS {', '.join(declared.values())}", f"#define ARGS {', '.join(declared)}", *literals]
        return "\n".join(lines), tuple(passed)
