"""Functions that are traced into one request."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from farop.arrays import as_array, is_array
from farop.lazy import tracing
from farop.lazy.tensor import Tensor

if TYPE_CHECKING:
    from farop.core import Core


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same lists, tuples and dicts, with everything in them changed."""
    if isinstance(tree, dict):
        return {key: map_leaves(change, item) for key, item in tree.items()}
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(map_leaves(change, item) for item in tree)
    if type(tree) in (list, tuple):
        return type(tree)(map_leaves(change, item) for item in tree)
    return change(tree)


def tensors_in(tree: Any) -> list[Tensor]:
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


async def read_tree(core: "Core", tree: Any) -> Any:
    """The tree with an array for each of its tensors, all read in one request."""
    arrays = iter(await core.read(*tensors_in(tree)))
    return map_leaves(lambda leaf: next(arrays) if isinstance(leaf, Tensor) else leaf, tree)


class Fused:
    """Like an operator, it gives arrays for arrays, and lazy tensors if any argument is a Tensor.

    It is traced on every call. That costs microseconds a node, and means that it sees what its closure holds now.
    """

    def __init__(self, core: "Core", function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._core = core
        self._function = function

    def __get__(self, instance: object, owner: type | None = None) -> "Fused":
        return self if instance is None else Fused(self._core, MethodType(self._function, instance))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if outer := tracing.active.get():
            return self._trace(outer, args, kwargs)
        if tensors_in((args, kwargs)):
            lazy = self._trace(tracing.Trace(), args, kwargs, copy=True)
            return lazy if isinstance(lazy, Tensor) else self._core.drive(_ready(lazy))
        return self._core.drive(self._run(args, kwargs))

    def explain(self, *args: Any, source: bool = False, **kwargs: Any) -> Any:
        """The kernels that a call with these arguments would run."""

        async def explain() -> str:
            await self._core.load_catalogue()
            return await self._core.explain(*tensors_in(self._trace(tracing.Trace(), args, kwargs)), source=source)

        return self._core.drive(explain())

    async def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        await self._core.load_catalogue()
        trace = tracing.Trace()
        results = self._trace(trace, args, kwargs)
        trace.running = True
        try:
            return await read_tree(self._core, results)
        finally:
            trace.running = False

    def _trace(self, trace: tracing.Trace, args: tuple[Any, ...], kwargs: dict[str, Any], copy: bool = False) -> Any:
        def traced(value: Any) -> Any:
            if isinstance(value, Tensor) or not is_array(value):
                return value
            array = as_array(value, "an argument")
            return Tensor(self._core, np.array(array) if copy else array)

        token = tracing.active.set(trace)
        try:
            return self._function(*map_leaves(traced, args), **map_leaves(traced, kwargs))
        finally:
            tracing.active.reset(token)


async def _ready(result: Any) -> Any:
    return result
