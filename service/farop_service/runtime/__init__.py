"""The only code that imports pyopencl: the device, its memory, its programs and its queues. It knows no operator."""

import os

# Read when pyopencl is imported. Drivers keep their own caches; pyopencl's would need a writable, undamaged home.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")

from farop_service.runtime.errors import DeviceFault, NoDevice
from farop_service.runtime.lanes import Completion, finish
from farop_service.runtime.memory import Buffer, footprint
from farop_service.runtime.options import RuntimeOptions
from farop_service.runtime.runtime import Launched, Runtime
from farop_service.runtime.transfers import CHUNK, Contents, ReadInto, reader_of

__all__ = [
    "CHUNK",
    "Buffer",
    "Completion",
    "Contents",
    "DeviceFault",
    "Launched",
    "NoDevice",
    "ReadInto",
    "Runtime",
    "RuntimeOptions",
    "finish",
    "footprint",
    "reader_of",
]
