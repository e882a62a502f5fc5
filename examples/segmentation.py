"""From a segmentation network's coarse logits to full-size label maps, in one request.

    python examples/segmentation.py [segmentation.png]

It uses the server at FAROP_URL, or starts one. Resized, the logits would take 352 MB; they are never stored.
"""

import os
import struct
import sys
import zlib
from pathlib import Path

import numpy as np

import farop

UNSURE = 255
CLASSES = 21
SKY, BUILDING, TREE, GRASS, PAVEMENT, ROAD, CAR, PERSON, POLE, SIGN = range(10)
COLOURS = "8fc1e3 6b6f7b 4f8f45 a5d28a d9a5c8 7d5a8c 23408e dc3c4b b8b8b8 f2cf3a"


def segment(gpu: farop.Client, logits: np.ndarray, threshold: float = 0.6) -> np.ndarray:
    """uint8 labels at 8 times the size, with UNSURE where the best class has a probability under the threshold."""

    @gpu.fuse
    def labels(coarse: farop.Tensor) -> farop.Tensor:
        large = gpu.resize(coarse, scale=8, mode="linear")
        # The best class's softmax is 1 / total. Asking for the whole softmax would store it.
        total = gpu.exp(large - large.max(axis=1, keepdims=True)).sum(axis=1)
        return gpu.where(total <= 1 / threshold, large.argmax(axis=1, dtype="uint8"), UNSURE)

    return labels(logits)


def street_logits(rng: np.random.Generator) -> np.ndarray:
    """Stands in for a network: [21, 64, 128] scores for a street, each rising with the depth inside its shapes."""
    y, x = np.mgrid[:64, :128] + 0.5
    depths = np.full((CLASSES, 64, 128), -9.0)

    def paint(label: int, depth: np.ndarray) -> None:
        np.minimum(depths, -depth, out=depths, where=(np.arange(CLASSES) != label)[:, None, None])
        np.maximum(depths[label], depth, out=depths[label])

    def box(across: float, down: float, half_width: float, half_height: float) -> np.ndarray:
        return np.minimum(half_width - abs(x - across), half_height - abs(y - down))

    def oval(across: float, down: float, half_width: float, half_height: float) -> np.ndarray:
        return (1 - np.hypot((x - across) / half_width, (y - down) / half_height)) * min(half_width, half_height)

    def ripple(length: float) -> np.ndarray:
        return sum(np.sin((a * x + b * y) / length + 9 * c) for a, b, c in rng.normal(size=(8, 3))) / 2

    middle, horizon = rng.uniform(52, 76), 33
    below, aside = y - horizon, abs(x - middle)
    paint(SKY, 9 + 0 * x)
    for across in range(0, 136, 11):
        paint(BUILDING, box(across, horizon, 7, 3 + abs(across - middle) * rng.uniform(0.25, 0.6)))
    paint(GRASS, below)
    paint(PAVEMENT, np.minimum(below, (5 + 2.6 * below - aside) / 2.8))
    paint(ROAD, np.minimum(below, (3 + 1.6 * below - aside) / 1.9))
    for near in (2.5, 5, 9, 14):
        across = middle + rng.choice([-1, 1]) * (7 + 3 * near)
        crown = oval(across, horizon - 0.9 * near - 1, 2 + 0.8 * near, 2 + 0.9 * near) + 0.6 * ripple(1.5)
        paint(TREE, np.maximum(crown, box(across, horizon, 0.5 + near / 14, near)))
    across = middle + rng.choice([-1, 1]) * 24
    paint(POLE, box(across, horizon, 0.8, 12))
    paint(SIGN, oval(across, horizon - 12, 3, 3))
    for near, side in zip((9, 14, 19), rng.choice([-1, 1], 3), strict=True):
        across, size = middle + side * (4 + 2.1 * near), near / 14
        body = oval(across, horizon + near - 5.5 * size, 1.9 * size, 6 * size)
        paint(PERSON, np.maximum(body, oval(across, horizon + near - 12.2 * size, 1.4 * size, 1.6 * size)))
    for near, side in zip((6, 13, 25), rng.choice([-1, 1]) * np.array([1, -1, 1]), strict=True):
        across, ground, size = middle + side * near * rng.uniform(0.6, 0.8), horizon + near, near / 10
        body = box(across, ground - 2.8 * size, 4.4 * size, 1.8 * size)
        cabin = np.minimum(
            oval(across, ground - 4.2 * size, 4.1 * size, 4.4 * size), box(across, ground - 5 * size, 99, 2.4 * size)
        )
        wheels = [box(across + offset * size, ground - size, 0.9 * size, size) for offset in (-3.2, 3.2)]
        paint(CAR, np.max([body, cabin, *wheels], axis=0))
    return (5 * np.tanh(depths / 2) + [0.25 * ripple(4) for _ in range(CLASSES)]).astype(np.float32)


def save_png(path: Path, labels: np.ndarray) -> None:
    """As an image with a palette, so the file holds the labels themselves. UNSURE is white."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *labels.shape[::-1], 8, 3, 0, 0, 0))
    palette = chunk(b"PLTE", bytes.fromhex(COLOURS).ljust(3 * 256, b"\xff"))
    rows = chunk(b"IDAT", zlib.compress(np.pad(labels, [(0, 0), (1, 0)]).tobytes()))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + palette + rows + chunk(b"IEND", b""))


def main(picture: str = "segmentation.png") -> None:
    rng = np.random.default_rng(0)
    logits = np.stack([street_logits(rng) for _ in range(8)])
    with farop.Client() if "FAROP_URL" in os.environ else farop.local() as gpu:
        labels = segment(gpu, logits)
        print(f"{logits.shape} logits to {labels.shape} labels in {gpu.last_timing['device_ms']:.3f} ms on the device")
    save_png(Path(picture), np.hstack([labels[0], np.full((512, 16), UNSURE, np.uint8), labels[1]]))
    print(f"{(labels == UNSURE).mean():.1%} of the pixels are unsure; the first two maps are in {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:])
