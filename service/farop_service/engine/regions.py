"""Shared memory that callers on this host have handed over, as sealed memfds. No request names a file."""

import fcntl
import mmap
import os
import secrets

from farop.protocol.errors import Gone, Invalid, OutOfMemory
from farop_service.settings import over_limit


class Regions:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._mapped: dict[tuple[int, str], memoryview] = {}

    def __len__(self) -> int:
        return len(self._mapped)

    def attach(self, tenant: int, descriptor: int) -> str:
        """Maps memory that its sender cannot take away: touching a page that has gone would kill the server."""
        if len(self._mapped) >= self._limit:
            raise over_limit(f"this would be region {self._limit + 1}", "max_regions", self._limit)
        try:
            sealed = fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK
        except OSError:
            sealed = 0
        # Huge pages can be given back in spite of the seal. They are on a file system of their own.
        if not sealed or os.fstat(descriptor).st_dev != _plain_memfd_device():
            raise Invalid("a region must be a memfd of ordinary pages, sealed with F_SEAL_SHRINK", "bad_region")
        try:
            memory = mmap.mmap(descriptor, 0)
        except MemoryError:
            raise OutOfMemory("there is no room to map the region") from None
        except (OSError, ValueError, OverflowError) as error:
            raise Invalid(f"the region cannot be mapped for reading and writing: {error}", "bad_region") from None
        region = secrets.token_hex(16)
        self._mapped[tenant, region] = memoryview(memory)
        return region

    def detach(self, tenant: int, region: str) -> None:
        """It is unmapped when the last request that uses it is over."""
        self._mapped.pop((tenant, region), None)

    def view(self, tenant: int, region: str, offset: int, nbytes: int, name: str) -> memoryview:
        memory = self._mapped.get((tenant, region))
        if memory is None:
            raise Gone(f"the region of {name} is not mapped: it was released, or its socket closed", "region_gone")
        if offset + nbytes > len(memory):
            raise Invalid(
                f"{name} takes {nbytes} bytes from offset {offset}, but its region has {len(memory)}", "size_mismatch"
            )
        return memory[offset : offset + nbytes]


def _plain_memfd_device() -> int:
    with open(os.memfd_create("farop"), "rb") as sample:
        return os.fstat(sample.fileno()).st_dev
