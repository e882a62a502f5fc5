import io

import numpy as np
import pytest

import farop
from farop.protocol import binary, dtypes, npy, tensors
from farop.protocol.models import WireTensor


def saved(x, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, x, **options)
    return file.getvalue()


def test_framed_tensors_start_on_aligned_bytes():
    arrays = [np.arange(3, dtype=np.int8), np.zeros((0, 2)), np.arange(40, dtype=np.float32), np.array(True)]
    buffers = [tensors.raw(array) for array in arrays]
    head, offsets = binary.encode_head({"a": 1}), binary.place([len(buffer) for buffer in buffers])
    body = b"".join(binary.frame(head, buffers, offsets))
    for array, offset in zip(arrays, offsets, strict=True):
        assert (len(head) + offset) % 128 == 0
        assert body[len(head) + offset :][: array.nbytes] == array.tobytes()
    assert binary.place([3, 0, 160], alignment=1) == [0, 3, 3]


@pytest.mark.parametrize("length", [4, 7, 16])
def test_a_payload_of_the_wrong_size_is_refused_with_both_sizes(length):
    with pytest.raises(farop.Invalid, match=f"x is float32 .2., which takes 8 bytes, but the body has {length}"):
        binary.locate({"x": WireTensor(dtype="float32", shape=[2])}, length)


def test_offsets_may_be_anything_but_only_a_lone_tensor_may_leave_its_out():
    byte = {"dtype": "uint8", "shape": [1]}
    regions = binary.locate({"a": WireTensor(**byte, offset=3), "b": WireTensor(**byte, offset=1)}, 4)
    assert [region.offset for region in regions.values()] == [3, 1]
    assert list(binary.locate({"a": WireTensor(**byte), "b": WireTensor(id="resident")}, 1)) == ["a"]
    with pytest.raises(farop.Malformed, match="b needs an offset"):
        binary.locate({"a": WireTensor(**byte, offset=0), "b": WireTensor(**byte)}, 2)


@pytest.mark.parametrize("header", [None, "", "-1", "1e3", "²", "11", "9" * 5000])
def test_a_bad_head_length_is_malformed(header):
    with pytest.raises(farop.Malformed):
        binary.head_length(header, 10)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2", "?", dtypes.NUMPY["bfloat16"]])
def test_npy_files_are_read_as_numpy_saves_them(dtype, order, version):
    x = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    y = npy.read(saved(x, version=version))
    assert y.flags.c_contiguous and y.dtype.isnative
    assert y.tolist() == x.tolist()


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_numpy_loads_what_is_written(shape):
    x = np.full(shape, 7, np.float16)
    np.testing.assert_array_equal(np.load(io.BytesIO(npy.header("float16", shape) + x.tobytes())), x, strict=True)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (saved(np.array([print]), allow_pickle=True), "holds object"),
        (saved(np.zeros(2, np.complex64)), "holds complex64"),
        (saved(np.zeros(2, "i1,i1")), "holds"),
        (saved(np.zeros(2, np.float32))[:-1], "takes 8 bytes, but has 7"),
        (npy.header("float32", (2**40, 2**40)), "but has 0"),
        (saved(np.zeros(2))[:40], "no valid .npy header"),
        (b"\x93NUMPY\x01\x00\x04\x00{((\n", "no valid .npy header"),
        (saved(np.zeros(2)).replace(b"Y\x01\x00", b"Y\x01\x08"), "unknown version 1.8"),
        (b"1,2,3\n", "no valid .npy header"),
    ],
    ids=range(9),
)
def test_a_bad_npy_file_is_refused(file, message):
    with pytest.raises(farop.Error, match=message):
        npy.read(file)
