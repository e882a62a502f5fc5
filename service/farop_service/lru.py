"""A cache that drops what was used longest ago."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Lru(Generic[Key, Value]):
    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self.hits = 0
        self.misses = 0

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        if entry is None:
            self.misses += 1
            return None
        self.hits += 1
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: Key, value: Value, weight: int = 1) -> None:
        if key in self._entries:
            self._room += self._entries.pop(key)[1]
        self._entries[key] = value, weight
        self._room -= weight
        while self._room < 0:
            self._room += self._entries.popitem(last=False)[1][1]
