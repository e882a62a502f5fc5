"""Tensors in .npy and .json files."""

import mmap
import os
import sys
from pathlib import Path

from farop.protocol import json_codec, models, npy, tensors
from farop.protocol.errors import Malformed
from farop.protocol.tensors import Array


def read(path: Path) -> Array:
    """`-` is stdin."""
    if str(path) == "-":
        return npy.read(sys.stdin.buffer.read(), "stdin")
    if path.suffix.lower() == ".json":
        try:
            tensor = models.parse(models.WireTensor, json_codec.loads(path.read_bytes()))
        except Malformed as error:
            raise Malformed(f'{path} is not a tensor like {{"dtype": "float32", "data": [1, 2]}}: {error}') from None
        return json_codec.decode_tensor(str(path), tensor.dtype, tensor.shape, tensor.data)
    with path.open("rb") as file:
        mappable = path.is_file() and path.stat().st_size
        return npy.read(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mappable else file.read(), str(path))


def write(path: Path, array: Array) -> None:
    """`-` is stdout. A file is replaced only once the new one is complete, so it may also be an input."""
    pieces: list[bytes | memoryview]
    if path.suffix.lower() == ".json":
        pieces = [json_codec.dumps(json_codec.encode_tensor(array)), b"\n"]
    else:
        pieces = [npy.header(tensors.dtype_name(array.dtype) or "", array.shape), tensors.raw(array)]
    if str(path) == "-":
        sys.stdout.buffer.writelines(pieces)
        return
    if path.exists() and not path.is_file():  # A pipe or a device.
        with path.open("wb") as file:
            file.writelines(pieces)
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            file.writelines(pieces)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
