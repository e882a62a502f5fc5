"""The cache of compiled kernels. Compiling is done on threads."""

import asyncio
import logging
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from farop_service.lru import Lru
from farop_service.plan import Launch, Shape
from farop_service.runtime.errors import DeviceFault

log = logging.getLogger("farop")

warnings.filterwarnings("ignore", category=cl.CompilerWarning)  # NVIDIA's compiler has a remark for every build.


class Kernel(NamedTuple):
    handle: cl.Kernel
    warm: set[Shape]
    """The work-group sizes that it has run with. PoCL compiles again for each, inside the queue."""


class Programs:
    def __init__(
        self, context: cl.Context, options: list[str], capacity: int, on_threads: bool, rehearse: bool
    ) -> None:
        """NVIDIA's driver locks a context for 20 ms or more as it assembles a program. With `rehearse`, a program is
        built in a spare context first, so that the build which counts finds it in the driver's cache."""
        self._spare_context = cl.Context(context.devices) if rehearse else None
        self._context = context
        self._options = options
        self.cache: Lru[tuple[str, str], Kernel] = Lru(capacity)
        self._building: dict[tuple[str, str], asyncio.Task[Kernel | str]] = {}
        self._compilers = ThreadPoolExecutor(4, "farop-compile") if on_threads else None
        self.compiles = 0

    def cached(self, launches: tuple[Launch, ...]) -> list[Kernel] | None:
        """The kernel of each launch, if all have been built."""
        kernels = []
        for launch in launches:
            if (kernel := self.cache.get((launch.source, launch.entry))) is None:
                return None
            kernels.append(kernel)
        return kernels

    async def build(self, launches: tuple[Launch, ...]) -> list[Kernel]:
        """The kernel of each launch. Requests that want the same program share one build."""
        kernels = []
        # A few at a time, so that a graph of many kernels does not queue them all ahead of other callers'.
        for first in range(0, len(launches), 3):
            for pending in [self._find_or_start(launch) for launch in launches[first : first + 3]]:
                built = pending if isinstance(pending, Kernel) else await asyncio.shield(pending)
                if isinstance(built, str):
                    raise DeviceFault(f"a kernel did not compile: {built[:2000]}", "build_failed")
                kernels.append(built)
        return kernels

    def _find_or_start(self, launch: Launch) -> Kernel | asyncio.Task[Kernel | str]:
        key = launch.source, launch.entry
        if found := self._building.get(key) or self.cache.get(key):
            return found
        self.compiles += 1
        task = self._building[key] = asyncio.create_task(self._build_and_keep(key, launch))
        return task

    async def _build_and_keep(self, key: tuple[str, str], launch: Launch) -> Kernel | str:
        """The kernel, or the compiler's complaint."""
        try:
            if self._compilers is None:
                kernel = self.compile(launch)
            else:
                kernel = await asyncio.get_running_loop().run_in_executor(self._compilers, self.compile, launch)
        except cl.Error as error:
            log.error("%s did not compile: %s", launch.entry, error)
            return str(error)
        finally:
            del self._building[key]
        self.cache.put(key, kernel)
        return kernel

    def compile(self, launch: Launch) -> Kernel:
        if self._spare_context is not None:
            cl.Program(self._spare_context, launch.source).build(self._options)
        handle = cl.Kernel(cl.Program(self._context, launch.source).build(self._options), launch.entry)
        # Declared, a scalar is set in 0.1 us; left for pyopencl to recognise, it takes 6.
        scalars = [np.dtype((np.void, len(scalar))) for scalar in launch.scalars]
        handle.set_scalar_arg_dtypes([None] * len(launch.buffers) + scalars)
        return Kernel(handle, set())
