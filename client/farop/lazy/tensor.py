"""A tensor that is on the device, or that will be computed there when it is read."""

import math
from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from farop.arrays import Spec, is_array
from farop.errors import TraceError
from farop.lazy import indexing
from farop.lazy.values import Node, Resident, Value
from farop.protocol import dtypes, tensors
from farop.protocol.tensors import Array

if TYPE_CHECKING:
    from farop.core import Core

_BITWISE = {f"bitwise_{op}": f"logical_{op}" for op in ("and", "or", "xor")} | {"invert": "logical_not"}


def _method(op: str) -> Callable[..., "Tensor"]:
    def method(self: "Tensor", *args: Any, **params: Any) -> "Tensor":
        if params.get("dtype", "") is None:  # np.sum(tensor) passes it.
            del params["dtype"]
        if params.get("decimals") == 0:  # And np.round(tensor) this.
            del params["decimals"]
        return self._apply(op, self, *args, **params)

    method.__name__, method.__doc__ = op, f"The operator {op}, with this tensor as its first input."
    return method


def _reflected(op: str) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda self, other: self._apply(op, other, self)


def _equality(op: str) -> Any:
    """`tensor in [None, "auto"]` must not build a graph."""
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else self._apply(op, self, other)
    )


def _logical(op: str) -> Callable[..., "Tensor"]:
    return lambda self, *other: self._apply_logical(op, self, *other)


def _is_bool(operand: Any) -> bool:
    if not isinstance(operand, Tensor):
        return bool(np.asarray(operand).dtype == bool)
    # The usual masks are known without asking the server.
    op = operand._value.op if isinstance(operand._value, Node) else ""
    return op.startswith(("less", "greater", "equal", "not_equal", "logical")) or operand.dtype == bool


def _sizes(arguments: tuple[Any, ...]) -> Any:
    """Lets a method take `2, 3` or `(2, 3)`."""
    return arguments[0] if len(arguments) == 1 and not isinstance(arguments[0], int | np.integer) else arguments


class Tensor:
    """Operators on a Tensor send nothing: they build a graph, which runs as one request when it is read.

    Any operator is also a method, as in `tensor.sigmoid()`. For a Tensor of an AsyncClient, the methods that
    talk to the server (numpy, item, tolist, keep, free, spec and explain) are awaited.
    """

    __slots__ = ("__weakref__", "_core", "_value")

    def __init__(self, core: "Core", value: Value) -> None:
        self._core = core
        self._value = value

    def _apply(self, op: str, /, *args: Any, **params: Any) -> "Tensor":
        return self._core.call(op, args, params)  # type: ignore[no-any-return]

    def _apply_logical(self, op: str, *operands: Any) -> "Tensor":
        """In NumPy `&` on integers is bitwise, so it must not quietly mean logical_and."""
        if not all(map(_is_bool, operands)):
            raise TypeError(f"& | ^ and ~ need bool tensors; compare first, or call {op}")
        return self._apply(op, *operands)

    @property
    def id(self) -> str | None:
        """Its name on the server, or None while it is lazy."""
        return self._value.id if isinstance(self._value, Resident) else None

    def _known_spec(self) -> Spec | None:
        value = self._value
        return Spec(tensors.dtype_name(value.dtype), value.shape) if isinstance(value, np.ndarray) else value.spec

    def _spec(self) -> Spec:
        return self._known_spec() or self._core.link.block(partial(self._core.spec, self))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._spec().shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtypes.NUMPY[self._spec().dtype]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        value, spec = self._value, self._known_spec()
        state = "resident" if self.id else f"lazy {value.op}" if isinstance(value, Node) else "lazy input"
        return f"<farop.Tensor {spec.dtype} {spec.shape}, {state}>" if spec else f"<farop.Tensor, {state}>"

    def spec(self) -> Any:
        """Its dtype and shape as a Spec."""
        return self._core.drive(self._core.spec(self, self._core.link.session))

    def numpy(self, out: Array | None = None) -> Any:
        """Its values. A lazy tensor is computed each time it is read; keep() it to compute it once."""
        return self._core.drive(self._core.read_one(self, self._core.link.session, out))

    def item(self) -> Any:
        return self._core.drive(self._convert(np.ndarray.item))

    def tolist(self) -> Any:
        return self._core.drive(self._convert(np.ndarray.tolist))

    async def _convert(self, convert: Callable[[Array], Any]) -> Any:
        return convert(await self._core.read_one(self, self._core.link.session))

    def keep(self, ttl: float | None = None) -> Any:
        """Computes it and leaves the result on the device. Returns this tensor, now resident."""
        return self._core.drive(self._core.keep_one(self, ttl))

    def free(self) -> Any:
        """Frees its device memory now, and not when the last reference to it goes."""
        return self._core.drive(self._core.free(self))

    def explain(self, source: bool = False) -> Any:
        """The kernels that reading it would run, as text; with their generated OpenCL C if `source`."""
        return self._core.drive(self._core.explain(self, source=source))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor is on the server, so reading it is always a copy")
        return np.asarray(self._core.link.block(partial(self._core.read_one, self)), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "Tensor":
        """Makes `np.exp(tensor)` and `array + tensor` lazy too, where NumPy would read the tensor."""
        name = "abs" if ufunc is np.absolute else ufunc.__name__
        if method != "__call__" or options or (name not in self._core.catalogue and name not in _BITWISE):
            raise TypeError(
                f"this use of np.{ufunc.__name__} has no farop operator; read the Tensor with numpy() first"
            )
        # NumPy hands over the scalar of `np.sqrt(2) < tensor` as an array.
        given = [item[()] if type(item) is np.ndarray and not item.ndim else item for item in operands]
        return self._apply_logical(_BITWISE[name], *given) if name in _BITWISE else self._apply(name, *given)

    def __float__(self) -> float:
        return float(self.__array__().item())

    def __int__(self) -> int:
        return int(self.__array__().item())

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "a Tensor cannot decide an `if`, `while`, `and` or `or`, as its values are on the server or not yet "
            "computed; use where() to choose on the device, or, outside a fused function, item() to read it"
        )

    def __await__(self) -> Generator[Any, None, Self]:
        """Gives the tensor itself, so that any call of an AsyncClient may be awaited."""
        yield from ()
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Tensor belongs to its client; pass on its numpy(), or its id for Client.attach")

    def __getattr__(self, name: str) -> Callable[..., "Tensor"]:
        if name.startswith("_") or name not in self._core.catalogue:
            raise AttributeError(f"a Tensor has no attribute {name!r}")
        return partial(_method(name), self)

    def __getitem__(self, key: Any) -> "Tensor":
        if isinstance(key, list) or is_array(key):
            return self._apply("gather", self, key, axis=0)
        cuts, shape = indexing.basic(self.shape, key if isinstance(key, tuple) else (key,))
        result = self._apply("slice", self, **cuts) if cuts else self
        return result if shape is None and cuts else result.reshape(self.shape if shape is None else shape)

    def astype(self, dtype: Any, **params: Any) -> "Tensor":
        return self._apply("cast", self, to=dtype, **params)

    def reshape(self, *sizes: Any, shape: Any = None) -> "Tensor":
        return self._apply("reshape", self, shape=_sizes(sizes) if sizes else shape)

    def transpose(self, *order: Any, axes: Any = None) -> "Tensor":
        return self._apply("transpose", self, axes=_sizes(order) if order else axes)

    def swapaxes(self, first: int, second: int) -> "Tensor":
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(axes)

    def flatten(self) -> "Tensor":
        return self.reshape(-1)

    def squeeze(self, axis: int | tuple[int, ...] | None = None) -> "Tensor":
        return self.reshape(np.broadcast_to(0, self.shape).squeeze(axis).shape)

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    @property
    def mT(self) -> "Tensor":
        return self.swapaxes(-1, -2)

    ravel = flatten
    sum, mean, prod = _method("sum"), _method("mean"), _method("prod")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    any, all, clip, round = _method("any"), _method("all"), _method("clip"), _method("round")

    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _logical("logical_not")
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__ = __rand__ = _logical("logical_and")
    __or__ = __ror__ = _logical("logical_or")
    __xor__ = __rxor__ = _logical("logical_xor")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __hash__ = object.__hash__
