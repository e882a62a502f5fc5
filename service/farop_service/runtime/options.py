"""The settings that the runtime reads. Each is also a flag of the server and a FAROP_* variable."""

from typing import Literal

from pydantic import ByteSize, Field, NonNegativeInt, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from farop_service.plan import Target


class RuntimeOptions(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FAROP_", env_ignore_empty=True, use_attribute_docstrings=True)

    device: str = "auto"
    """auto (a GPU if there is one, else the CPU), gpu, cpu, gpu:N for the Nth GPU, or part of a device's name."""
    kernels: Literal["auto", "gpu", "portable", "cpu"] = "auto"
    """The style of kernel, if not the device's own. portable is the GPU style without inline PTX."""
    tuned_from: NonNegativeInt = Target.tuned_from
    """Elements from which work gets kernels tuned to its kind of shape, which are more often compiled anew."""
    staging: bool = False
    """Move tensors through staging buffers, as on a GPU, even where the device can use host memory in place."""
    max_memory: ByteSize | None = Field(None, gt=0)
    """Device memory for resident tensors and requests together. By default 90% of a GPU's, or 75% of the host's."""
    pool_bytes: ByteSize | None = None
    """Free buffers kept for reuse. By default a quarter of --max-memory, and at most 4 GiB on a CPU device."""
    max_programs: PositiveInt = 1024
    """Compiled programs kept in memory."""
