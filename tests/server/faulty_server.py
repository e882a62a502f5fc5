"""The real server, with pyopencl's calls made to fail or hang while a file of a certain name is in a folder.

A file holds the OpenCL status to fail with, and optionally how many calls to let through first. One whose name ends
in `.once` is removed when it takes effect. The collector is off, so memory that only it would free shows as a leak.
"""

import gc
import os
import threading
import time
from pathlib import Path

from farop_service.__main__ import main
from farop_service.runtime import memory

import pyopencl as cl  # isort: skip

FOLDER = Path(os.environ["FAULTS"])
lost_contexts = []


def error(status):
    return cl.RuntimeError(cl._cl._ErrorRecord(msg="injected", code=status, routine="injected"))


def injected(name):
    for file in (FOLDER / name, FOLDER / f"{name}.once"):
        if file.exists():
            status, spared = map(int, file.read_text().split())
            if spared:
                file.write_text(f"{status} {spared - 1}")
                return 0
            if file.suffix:
                file.unlink()
            return status
    return 0


def failing(name, call):
    def wrapper(*arguments, **options):
        if status := injected(name):
            raise error(status)
        return call(*arguments, **options)

    return wrapper


class FailedEvent:
    def __init__(self, status):
        self.status = status

    def get_info(self, _):
        return self.status


def open_when_released(gate):
    while (FOLDER / "hang").exists():
        time.sleep(0.01)
    gate.set_status(cl.command_execution_status.COMPLETE)


def launch(queue, *arguments, real=cl.enqueue_nd_range_kernel):
    if injected("lose"):
        lost_contexts.append(queue.context)
    if queue.context in lost_contexts:
        raise error(cl.status_code.OUT_OF_RESOURCES)
    if status := injected("event"):
        return FailedEvent(status)
    if (FOLDER / "hang").exists() and not (FOLDER / "hung").exists():
        gate = cl.UserEvent(queue.context)
        event = real(queue, *arguments, wait_for=[gate])
        (FOLDER / "hung").touch()
        threading.Thread(target=open_when_released, args=[gate], daemon=True).start()
        return event
    return real(queue, *arguments)


cl.enqueue_nd_range_kernel = failing("launch", launch)
cl.enqueue_copy = failing("copy", cl.enqueue_copy)
cl.Program.build = failing("build", cl.Program.build)
cl.Context = failing("context", cl.Context)
memory.device_blocks = lambda queue, real=memory.device_blocks: failing("allocate", real(queue))
gc.disable()
main()
