"""What PoCL, the CPU driver, needs before it can run a kernel. Left alone, it hides its device or aborts."""

import contextlib
import ctypes
import glob
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyopencl as cl

from farop_service.runtime.errors import NoDevice
from farop_service.runtime.folders import give_cache_folder, holds_libraries

PLATFORM = "Portable Computing Language"

# PoCL picks its maths library by these features, and code for another CPU would pass it vectors in other registers.
_CPUS = {
    "avx512f": ctypes.c_char_p(b"skylake-avx512"),
    "avx2": ctypes.c_char_p(b"haswell"),
    "avx": ctypes.c_char_p(b"sandybridge"),
    "sse2": ctypes.c_char_p(b"x86-64"),
}
_PROGRAMS_ON_DISK = 2048
_LINK_TRIAL = "from farop_service.runtime import pocl; pocl.link_a_kernel()"


def choose_cache_folder() -> None:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    give_cache_folder("POCL_CACHE_DIR", os.path.join(home, "farop", "pocl"))


def mend(device: cl.Device) -> None:
    folder = os.environ.get("POCL_CACHE_DIR", "")
    if not holds_libraries(folder):
        raise NoDevice("PoCL needs a writable folder that is not mounted noexec: name one in POCL_CACHE_DIR")
    _name_the_cpu(device)
    _tidy_cache(folder)
    _check_linker()


def _name_the_cpu(device: cl.Device) -> None:
    """On a CPU newer than its LLVM, PoCL asks for the target "generic", which does not exist, and builds nothing.

    It has no setting for this, so the name is replaced in its record of the device, where it follows the triple.
    Memory is read through /proc, where a word that is no pointer gives an error and not a crash.
    """
    if not (device.version.endswith("-generic") and "x86_64" in device.version and sys.platform == "linux"):
        return
    features = Path("/proc/cpuinfo").read_text().split()
    cpu = next(name for feature, name in _CPUS.items() if feature in features)
    with open("/proc/self/mem", "rb", buffering=0) as memory:

        def holds(address: int, text: bytes) -> bool:
            try:
                return os.pread(memory.fileno(), len(text), address) == text
            except (OSError, OverflowError):
                return False

        words = memoryview(os.pread(memory.fileno(), 1024, device.int_ptr)).cast("Q")
        for index in range(1, len(words)):
            if holds(words[index - 1], b"x86_64-") and holds(words[index], b"generic\0"):
                ctypes.c_void_p.from_address(device.int_ptr + 8 * index).value = ctypes.cast(cpu, ctypes.c_void_p).value


def _tidy_cache(folder: str) -> None:
    """PoCL never drops a program, and it aborts on a file that a crash or a full disk cut short."""
    programs = glob.glob(os.path.join(glob.escape(folder), "[A-P][A-P]", "[A-P]" * 32 + "*"))
    if len(programs) > _PROGRAMS_ON_DISK:
        programs.sort(key=_last_use, reverse=True)
    for rank, program in enumerate(programs):
        # Another server may be running a recent one.
        is_stale = rank >= _PROGRAMS_ON_DISK and _last_use(program) < time.time() - 86400
        if is_stale or not _is_whole(program):
            shutil.rmtree(program, ignore_errors=True)


def _last_use(program: str) -> float:
    try:
        return os.path.getmtime(f"{program}/last_accessed")
    except OSError:
        return time.time()


def _is_whole(program: str) -> bool:
    try:
        for kernel in os.scandir(program):
            if kernel.name == "program.bc" and not _is_whole_bitcode(kernel.path):
                return False
            for variant in os.listdir(kernel) if kernel.is_dir() else ():
                with contextlib.suppress(FileNotFoundError):  # Another server is still compiling it.
                    if not _is_whole_library(f"{kernel.path}/{variant}/{kernel.name}.so"):
                        return False
    except (OSError, OverflowError, ValueError, struct.error):
        return False
    return True


def _is_whole_library(path: str) -> bool:
    """An ELF file ends with its section table."""
    with open(path, "rb", buffering=0) as file:
        magic, table, entry_size, entries = struct.unpack("<4s36xQ10xHH", file.read(62))
        if magic != b"\x7fELF" or not entries:
            return False
        file.seek(table + entry_size * (entries - 1))
        last = file.read(entry_size)
        return bool(len(last) == entry_size and any(last))


def _is_whole_bitcode(path: str) -> bool:
    """LLVM bitcode is a row of blocks, each of which starts with its kind and its length. The string table is last."""
    string_table = 23
    with open(path, "rb", buffering=0) as file:
        if file.read(4) != b"BC\xc0\xde":
            return False
        kind = None
        while kind != string_table:
            bits, words = struct.unpack("<II", file.read(8))
            kind = bits >> 2 & 0x7F
            end = file.seek(4 * words, os.SEEK_CUR)
        return end <= file.seek(0, os.SEEK_END)


def _check_linker() -> None:
    """PoCL links each kernel with the system's linker, and aborts if that fails, so a doubtful one is tried apart."""
    start_files = glob.glob("/usr/lib/gcc/*/*/crtbeginS.o") and glob.glob("/usr/lib/*/crti.o")
    if os.access("/usr/bin/ld", os.X_OK) and start_files:
        return
    with tempfile.TemporaryDirectory(dir=os.environ["POCL_CACHE_DIR"]) as empty:
        environment = os.environ | {"POCL_CACHE_DIR": empty}
        trial = subprocess.run([sys.executable, "-c", _LINK_TRIAL], env=environment, capture_output=True, text=True)
    if trial.returncode:
        raise NoDevice(
            "PoCL cannot link kernels. Install the system's linker and C start files: on Debian or Ubuntu, "
            f"`apt install binutils libc6-dev libgcc-12-dev`. It said: {trial.stderr.strip()[-500:]}"
        )


def link_a_kernel() -> None:
    device = next(platform for platform in cl.get_platforms() if platform.name == PLATFORM).get_devices()[0]
    _name_the_cpu(device)
    context = cl.Context([device])
    kernel = cl.Kernel(cl.Program(context, "kernel void nothing() {}").build(), "nothing")
    cl.enqueue_nd_range_kernel(cl.CommandQueue(context), kernel, (1,), (1,)).wait()
