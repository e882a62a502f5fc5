"""The raw bytes that follow the head of a binary or .npy body."""

from collections.abc import Callable

from farop_service.api.body import Body
from farop_service.settings import over_limit


class BodyPayload:
    """`check` is given the payload's true length if that turns out not to be `length`, and raises."""

    __slots__ = ("_body", "_check", "_length", "_max_body", "_start")

    def __init__(self, body: Body, length: int, check: Callable[[int], object], max_body: int) -> None:
        self._body = body
        self._start = body.position
        self._length = length
        self._check = check
        self._max_body = max_body

    async def read_into(self, target: memoryview) -> None:
        if await self._body.read_into(target) < len(target):
            await self.finish()

    async def skip_to(self, offset: int) -> None:
        if gap := self._start + offset - self._body.position:
            await self._body.skip(gap)

    async def finish(self) -> None:
        if self._body.position != self._body.length:
            await self._body.skip(self._max_body + 1 - self._body.position)
        if self._body.position > self._max_body:
            raise over_limit("the body has more bytes", "max_body", self._max_body)
        if (length := self._body.position - self._start) != self._length:
            self._check(length)
            raise AssertionError("a payload of the wrong length passed its check")
