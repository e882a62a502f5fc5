"""Finding the device, and saying what it is."""

import contextlib
import ctypes
import logging
import os
from pathlib import Path
from typing import Any

import pyopencl as cl

from farop_service.plan import Target
from farop_service.runtime import pocl
from farop_service.runtime.errors import NoDevice
from farop_service.runtime.folders import give_cache_folder
from farop_service.runtime.options import RuntimeOptions

log = logging.getLogger("farop")

_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_NVIDIA_ADVICE = (
    f"There is an NVIDIA driver, but OpenCL shows no GPU. It needs {_NVIDIA_LIBRARY} (in a container, set "
    f"NVIDIA_DRIVER_CAPABILITIES=compute,utility) and `echo {_NVIDIA_LIBRARY} > /etc/OpenCL/vendors/nvidia.icd`."
)
_GPU_ADVICE = "Install the OpenCL driver of your GPU."
_CPU_ADVICE = "To run on the CPU, `pip install 'farop[cpu]'`; it needs a writable folder, named in POCL_CACHE_DIR."


def choose(wanted: str) -> cl.Device:
    pocl.choose_cache_folder()
    has_nvidia = _offer_nvidia_driver()
    devices = _all_devices()
    gpus = [device for device in devices if is_gpu(device)]
    kind, _, number = wanted.lower().partition(":")
    if kind == "gpu" and (number.isdecimal() or not number):
        matches = gpus[int(number or 0) :]
    elif kind == "cpu":
        matches = [device for device in devices if not is_gpu(device)]
    elif kind == "auto":
        matches = gpus or devices
    else:
        matches = [device for device in devices if wanted.lower() in f"{device.platform.name} {device.name}".lower()]
    if not matches:
        found = ", ".join(device.name.strip() for device in devices) or "none"
        advice = ([] if gpus else [_NVIDIA_ADVICE if has_nvidia else _GPU_ADVICE]) + ([] if devices else [_CPU_ADVICE])
        raise NoDevice(" ".join([f"No OpenCL device matches --device {wanted}; found: {found}.", *advice]))
    if kind == "auto" and has_nvidia and not gpus:
        log.warning("%s Using the CPU.", _NVIDIA_ADVICE)
    if matches[0].platform.name == pocl.PLATFORM:
        pocl.mend(matches[0])
    return matches[0]


def _offer_nvidia_driver() -> bool:
    """Containers get NVIDIA's library without the file that names it to the loader. Says if there is such a driver."""
    try:
        ctypes.CDLL(_NVIDIA_LIBRARY)
    except OSError:
        return os.path.exists("/dev/nvidiactl")
    give_cache_folder("CUDA_CACHE_PATH", os.path.expanduser("~/.nv/ComputeCache"))
    os.environ.setdefault("OCL_ICD_FILENAMES", _NVIDIA_LIBRARY)
    return True


def _all_devices() -> list[cl.Device]:
    devices: list[cl.Device] = []
    with contextlib.suppress(cl.Error):  # Having no platform is an error to OpenCL, and so is having no device.
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                devices += platform.get_devices()
    # A platform can be listed twice, and a discrete GPU is the better choice than a built-in one.
    return sorted(dict.fromkeys(devices), key=lambda device: bool(device.host_unified_memory))


def is_gpu(device: cl.Device) -> bool:
    """Oclgrind claims to be of every type."""
    return not device.type & cl.device_type.CPU


def is_nvidia(device: cl.Device) -> bool:
    return "cl_nv_device_attribute_query" in device.extensions


def target_for(device: cl.Device, options: RuntimeOptions) -> Target:
    kernels = options.kernels
    gpu_style = is_gpu(device) if kernels == "auto" else kernels != "cpu"
    ptx = 0
    if gpu_style and kernels != "portable" and is_nvidia(device):
        ptx = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    return Target(
        gpu=gpu_style,
        ptx=ptx,
        compute_units=device.max_compute_units,
        # A CPU reports far more of these two, and its GPU-style kernels should be the ones that GPUs get.
        max_group_size=min(device.max_work_group_size, 1024),
        local_bytes=min(device.local_mem_size, 48 * 1024),
        max_parameter_bytes=device.max_parameter_size,
        max_buffer_bytes=device.max_mem_alloc_size,
        float64="cl_khr_fp64" in device.extensions,
        tuned_from=options.tuned_from,
    )


def build_options(device: cl.Device) -> list[str]:
    exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return ["-w", "-cl-fp32-correctly-rounded-divide-sqrt"] if exact else ["-w"]


def usable_memory(device: cl.Device) -> int:
    if is_gpu(device):
        return device.global_mem_size * 9 // 10
    memory = device.global_mem_size
    with contextlib.suppress(OSError, ValueError):  # The file is missing outside a container, or holds "max".
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory * 3 // 4


def describe(device: cl.Device) -> dict[str, Any]:
    return {
        "name": device.name.strip(),
        "type": "gpu" if is_gpu(device) else "cpu",
        "vendor": device.vendor,
        "platform": device.platform.name,
        "driver": device.driver_version,
        "opencl": device.version,
        "compute_units": device.max_compute_units,
    }
