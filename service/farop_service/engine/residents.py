"""Tensors that stay on the device: their ids, owners, quotas and leases. None is ever evicted."""

import asyncio
import heapq
import re
import secrets
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from farop.protocol import dtypes
from farop.protocol.errors import Gone, Invalid, NotFound, OutOfMemory, Stale
from farop_service.engine.jobs import Kept, Resident
from farop_service.engine.ordering import Access
from farop_service.engine.visit import Visit
from farop_service.lru import Lru
from farop_service.plan import Spec
from farop_service.runtime import Buffer, footprint

_ID = re.compile(r"(?:.*\.)?(?P<epoch>[0-9a-f]{8})-[0-9a-f]{32}")
_EPITAPHS = 16384


@dataclass(eq=False, slots=True)
class Tensor:
    id: str
    tenant: int
    spec: Spec
    buffer: Buffer
    ttl: float
    deadline: float
    version: int = 0
    """The number of in-place updates so far."""
    users: int = 0
    damaged: bool = False
    """An update to it failed half-way."""
    access: Access = field(default_factory=Access)

    def renew(self) -> None:
        self.deadline = time.monotonic() + self.ttl

    def put_down(self) -> None:
        self.users -= 1
        self.renew()

    def lease(self) -> Kept:
        return Kept(self.spec, self.id, self.ttl, self.version)

    def check_version(self, version: int | None) -> None:
        if version is not None and version != self.version:
            message = f"tensor {self.id} has been updated in place: it is at version {self.version}, not {version}"
            detail = {"code": Stale.code, "path": "version", "message": message, "id": self.id, "version": self.version}
            raise Stale(message, details=[detail])


class Residents:
    def __init__(self, owner: str, quota: int, max_tensors: int, on_freed: Callable[[], None]) -> None:
        # An id says which process made it, so a later one can tell a lost tensor from a mistyped id.
        self._epoch = secrets.token_hex(4)
        self._prefix = f"{owner}.{self._epoch}" if owner else self._epoch
        self.quota = quota
        self._max_tensors = max_tensors
        self._on_freed = on_freed
        self._tensors: dict[str, Tensor] = {}
        self._epitaphs: Lru[tuple[int, str], str] = Lru(_EPITAPHS)
        self._all_lost = ""
        self._deadlines: list[tuple[float, str]] = []
        """A heap. Renewing leaves it alone: an entry that comes up early goes back in."""
        self._alarm: asyncio.TimerHandle | None = None
        self._count_of: Counter[int] = Counter()
        self.bytes_of: Counter[int] = Counter()
        self.nbytes = 0

    def __len__(self) -> int:
        return len(self._tensors)

    def check_room(self, tenant: int, sizes: list[int]) -> None:
        wanted, held = sum(map(footprint, sizes)), self.bytes_of[tenant]
        if held + wanted > self.quota:
            raise OutOfMemory(
                f"keeping {wanted} bytes beside your {held} would pass your quota of {self.quota} "
                "(--quota, --max-memory); delete some tensors",
                "quota",
            )
        if self._count_of[tenant] + len(sizes) > self._max_tensors:
            raise OutOfMemory(f"you may keep {self._max_tensors} tensors (--max-tensors); delete some", "max_tensors")

    def add(self, tenant: int, spec: Spec, buffer: Buffer, ttl: float) -> Tensor:
        tensor = Tensor(f"{self._prefix}-{secrets.token_hex(16)}", tenant, spec, buffer, ttl, time.monotonic() + ttl)
        self._tensors[tensor.id] = tensor
        self._account(tensor, +1)
        self.schedule(tensor)
        return tensor

    def find(self, tenant: int, id: str) -> Tensor | None:
        tensor = self._tensors.get(id)
        return tensor if tensor is not None and tensor.tenant == tenant else None

    def get(self, tenant: int, id: str) -> Tensor:
        if tensor := self.find(tenant, id):
            return tensor
        reason = self._epitaphs.get((tenant, id))
        if reason is None and (parts := _ID.fullmatch(id[-200:])) and parts["epoch"] != self._epoch:
            reason = "it was made before this server restarted, or by another server"
        message = f"tensor {id[:200]} is gone: {reason}" if reason else f"there is no tensor {id[:200]!r}"
        message += "" if reason else self._all_lost
        kind, code = (Gone, "tensor_gone") if reason else (NotFound, "unknown_tensor")
        raise kind(message, code, [{"code": code, "path": "id", "message": message, "id": id[:200]}])

    def use(self, visit: Visit, given: Resident) -> Tensor:
        """The tensor, which does not expire during the visit, and whose lease starts again after it."""
        tensor = self.get(visit.tenant, given.id)
        dtype, shape = tensor.spec
        if (given.dtype is not None and dtypes.canonical(given.dtype) != dtype) or given.shape not in (None, shape):
            raise Invalid(f"tensor {tensor.id} is {dtype} {list(shape)}, which is not what the request says of it")
        tensor.check_version(given.version)
        tensor.users += 1
        visit.on_close(tensor.put_down)
        return tensor

    def remove(self, tensor: Tensor, reason: str) -> None:
        """Requests that are using it hold its buffer, and finish unharmed."""
        if self._tensors.pop(tensor.id, None) is not None:
            self._epitaphs.put((tensor.tenant, tensor.id), reason)
            self._account(tensor, -1)
            self._on_freed()

    def remove_all(self, reason: str) -> None:
        self._all_lost = f"; all tensors were dropped earlier, when {reason}"
        for tensor in list(self._tensors.values()):
            self.remove(tensor, reason)

    def schedule(self, tensor: Tensor) -> None:
        """Needed when a deadline is set or brought forward."""
        if len(self._deadlines) > 2 * len(self._tensors) + 1024:
            self._deadlines = sorted((live.deadline, live.id) for live in self._tensors.values())
        heapq.heappush(self._deadlines, (tensor.deadline, tensor.id))
        if self._deadlines[0][1] == tensor.id:
            self._set_alarm()

    def _account(self, tensor: Tensor, sign: int) -> None:
        nbytes = sign * footprint(tensor.buffer.nbytes)
        self._count_of[tensor.tenant] += sign
        self.bytes_of[tensor.tenant] += nbytes
        self.nbytes += nbytes

    def _set_alarm(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        if self._deadlines:
            delay = min(max(self._deadlines[0][0] - time.monotonic(), 0.01), 86400)
            self._alarm = asyncio.get_running_loop().call_later(delay, self._expire)

    def _expire(self) -> None:
        now = time.monotonic()
        while self._deadlines and self._deadlines[0][0] <= now:
            tensor = self._tensors.get(heapq.heappop(self._deadlines)[1])
            if tensor is None:
                continue
            if tensor.users:
                tensor.renew()
            if tensor.users or tensor.deadline > now:
                heapq.heappush(self._deadlines, (max(tensor.deadline, now + 0.01), tensor.id))
            else:
                self.remove(tensor, f"its lease of {tensor.ttl:g} s ran out")
        self._set_alarm()
