"""Client and AsyncClient: two faces of one Core."""

import functools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar, Unpack

import numpy as np

from farop import mapping
from farop.arrays import Spec
from farop.core import Core
from farop.lazy.fused import Fused
from farop.operators import Operators
from farop.protocol import dtypes, tensors
from farop.protocol.tensors import Array
from farop.transport.settings import Options, Settings
from farop.transport.waiting import finish

P = ParamSpec("P")
T = TypeVar("T")


class _Client(Operators):
    _blocking: ClassVar[bool]

    def __init__(self, url: str | None = None, **options: Unpack[Options]) -> None:
        self._core = Core(Settings(url, options), self._blocking)

    @property
    def url(self) -> str:
        return self._core.session.settings.url

    @property
    def last_timing(self) -> dict[str, Any] | None:
        """Where the server spent its time on the latest run, and how many `kernels` that launched."""
        return self._core.runner.last_timing

    def run(self, op: str, inputs: Mapping[str, Any], /, **params: Any) -> Any:
        """An operator by name: `run("argmax", {"x": x}, axis=1)` is `argmax(x, axis=1)`."""
        return self._core.call(op, (), params, inputs)

    def fuse(self, function: Callable[..., Any]) -> Fused:
        """A decorator: each call of the function is traced, and runs as one request."""
        return Fused(self._core, function)

    def empty(self, shape: int | Iterable[int], dtype: Any = "float32") -> Array:
        """An uninitialised array. On a Unix socket it is in shared memory, where the server uses it with no copy."""
        spec, shared = Spec(dtype, shape), self._core.link.shared
        name, sizes = tensors.checked_dtype("the array", spec.dtype), tensors.checked_shape("the array", spec.shape)
        block = shared.allocate(tensors.nbytes(name, sizes)) if shared else None
        return np.empty(sizes, dtypes.NUMPY[name]) if block is None else tensors.view(block, name, sizes)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        core = self._core

        def operator(*args: Any, **params: Any) -> Any:
            return core.call(name, args, params)

        if self._blocking:
            finish(core.load_catalogue())
        if core.catalogue:
            operator.__name__, operator.__doc__ = name, core.catalogue[name].entry["doc"]
            setattr(self, name, operator)
        return operator

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *self._core.catalogue}

    def __repr__(self) -> str:
        return f"<farop.{type(self).__name__} {self.url}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled client arrives as a new client of the same server."""
        settings = self._core.session.settings
        kind = Client if self._blocking else AsyncClient
        options: Options = {**settings.options, "token": settings.token}
        return functools.partial(kind, self.url, **options), ()


def _blocks(method: Callable[Concatenate[Core, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[_Client, P], T]:
    @functools.wraps(method)
    def blocking(self: _Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._core, *args, **kwargs))

    return blocking


def _awaits(
    method: Callable[Concatenate[Core, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Client, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def awaiting(self: _Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await method(self._core, *args, **kwargs)

    return awaiting


def _checked(in_flight: int) -> int:
    if in_flight < 1:
        raise ValueError(f"in_flight must be at least 1, not {in_flight}")
    return in_flight


class Client(_Client):
    """A farop server's operators as methods: arrays in, an array out. Threads and forked children may share it.

    `url` defaults to FAROP_URL, and `token` to FAROP_TOKEN.
    """

    _blocking = True

    device = _blocks(Core.device)
    ops = _blocks(Core.ops)
    validate = _blocks(Core.validate)
    run_graph = _blocks(Core.run_graph)
    validate_graph = _blocks(Core.validate_graph)
    put = _blocks(Core.put)
    lazy = _blocks(Core.lazy)
    attach = _blocks(Core.attach)
    read = _blocks(Core.read)
    keep = _blocks(Core.keep)
    explain = _blocks(Core.explain)

    def map(
        self, function: Callable[[Any], Any], batches: Iterable[Any], in_flight: int = 4, progress: bool = False
    ) -> Iterator[Any]:
        """Yields `function(batch)` for each batch, in order, with up to `in_flight` of them running at once."""
        return mapping.in_threads(self._core, function, batches, _checked(in_flight), progress)

    def close(self) -> None:
        """Frees this client's resident tensors and closes its connections."""
        finish(self._core.link.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client):
    """Client's twin for asyncio. Whatever talks to the server is awaited."""

    _blocking = False

    device = _awaits(Core.device)
    ops = _awaits(Core.ops)
    validate = _awaits(Core.validate)
    run_graph = _awaits(Core.run_graph)
    validate_graph = _awaits(Core.validate_graph)
    put = _awaits(Core.put)
    lazy = _awaits(Core.lazy)
    attach = _awaits(Core.attach)
    read = _awaits(Core.read)
    keep = _awaits(Core.keep)
    explain = _awaits(Core.explain)

    def map(
        self,
        function: Callable[[Any], Any],
        batches: Iterable[Any] | AsyncIterable[Any],
        in_flight: int = 4,
        progress: bool = False,
    ) -> AsyncIterator[Any]:
        """Client.map, for `async for`."""
        return mapping.in_tasks(self._core, function, batches, _checked(in_flight), progress)

    async def aclose(self) -> None:
        """Frees this client's resident tensors and closes its connections."""
        await self._core.link.close()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
