"""Calls a function on many batches with several requests in flight, in order and with bounded memory."""

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from operator import length_hint
from typing import Any

from farop.core import Core
from farop.lazy.fused import read_tree, tensors_in
from farop.transport.waiting import finish


def in_threads(
    core: Core, function: Callable[[Any], Any], batches: Iterable[Any], in_flight: int, progress: bool
) -> Iterator[Any]:
    pending: deque[Future[Any]] = deque()
    pool = ThreadPoolExecutor(in_flight, "farop-map")
    try:
        with _bar(batches, progress) as advance:
            for batch in batches:
                pending.append(pool.submit(finish, _apply(core, function, batch)))
                if len(pending) >= in_flight:
                    yield advance(pending.popleft().result())
            while pending:
                yield advance(pending.popleft().result())
    finally:
        pool.shutdown()


async def in_tasks(
    core: Core,
    function: Callable[[Any], Any],
    batches: Iterable[Any] | AsyncIterable[Any],
    in_flight: int,
    progress: bool,
) -> AsyncIterator[Any]:
    pending: deque[asyncio.Task[Any]] = deque()
    try:
        with _bar(batches, progress) as advance:
            async for batch in batches if isinstance(batches, AsyncIterable) else _each(batches):
                pending.append(asyncio.create_task(_apply(core, function, batch)))
                if len(pending) >= in_flight:
                    yield advance(await pending.popleft())
            while pending:
                yield advance(await pending.popleft())
    finally:
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)


async def _each(batches: Iterable[Any]) -> AsyncIterator[Any]:
    for batch in batches:
        yield batch


async def _apply(core: Core, function: Callable[[Any], Any], batch: Any) -> Any:
    result = function(batch)
    if inspect.iscoroutine(result):
        result = await result
    # Left lazy, a result would have sent nothing yet.
    return await read_tree(core, result) if any(tensor.id is None for tensor in tensors_in(result)) else result


@contextmanager
def _bar(batches: object, shown: bool) -> Iterator[Callable[[Any], Any]]:
    """Gives a function that counts a result and returns it."""
    if not shown:
        yield lambda result: result
        return
    from rich.console import Console  # Imported only when needed, as it is slow to.
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task("batches", total=length_hint(batches) or None)

        def advance(result: Any) -> Any:
            bar.advance(task)
            return result

        yield advance
