"""A CI job that checks a device: a dilated convolution, done in two ways, must agree with itself.

    python examples/device_check.py gpu      # or cpu, or part of a name, such as H100

It uses the server at FAROP_URL, or starts one, and fails if that server is not on the device asked for.
"""

import os
import sys

import numpy as np

import farop

DILATION = 2


def both_ways(gpu: farop.Client, x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Directly, and as a dense convolution of each of the image's interleaved phases. The window is 3 by 3."""
    x, weight, block = gpu.lazy(x), gpu.lazy(weight), [DILATION, DILATION]
    direct = gpu.conv2d(x, weight, padding=DILATION, dilation=DILATION)
    phases = gpu.space_to_batch(x, block=block, paddings=[[DILATION, DILATION], [DILATION, DILATION]])
    return gpu.read(direct, gpu.batch_to_space(gpu.conv2d(phases, weight), block=block))


def sample() -> tuple[np.ndarray, np.ndarray]:
    """Small integers: every sum is exact, so the two ways must be equal whatever order they add in."""
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-8, 9, shape).astype(np.float32) for shape in [(4, 16, 64, 96), (24, 16, 3, 3)])
    return x, weight


def main(wanted: str = "gpu") -> None:
    with farop.Client() if "FAROP_URL" in os.environ else farop.local() as gpu:
        device = gpu.device()
        kind = wanted.lower()
        if not (kind == device["type"] if kind in ("gpu", "cpu") else kind in device["name"].lower()):
            sys.exit(f"FAILED: asked for {wanted}, but the server is on the {device['type']} {device['name']}")
        direct, through_batches = both_ways(gpu, *sample())
    if not direct.any():
        sys.exit(f"FAILED: {device['name']} answered only zeros")
    if wrong := np.count_nonzero(direct != through_batches):
        sys.exit(f"FAILED: the two ways differ in {wrong} of {direct.size} elements on {device['name']}")
    print(f"ok: both ways agree in all {direct.size} elements on {device['name']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
