"""OpenCL's failures, as farop's errors."""

import pyopencl as cl

from farop.protocol.errors import Error, OutOfMemory

_NAMES = {code: name for name, code in vars(cl.status_code).items() if name.isupper()}
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


class NoDevice(Exception):
    """There is no device that works. The message says what to do about it."""


class DeviceFault(Error):
    """A command failed. The device may be lost, which only trying it again can tell."""

    status, code = 500, "device_fault"


def failure(doing: str, status: int) -> Error:
    name = _NAMES.get(status, f"status {status}")
    if status in _OUT_OF_MEMORY:
        return OutOfMemory(f"the device ran out of memory while {doing} ({name})")
    return DeviceFault(f"the device failed while {doing} ({name})")


def status_of(error: cl.Error) -> int:
    return int(error.code)
