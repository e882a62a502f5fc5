"""The verdicts of validate that specify the first operators.

They are those of the tests of Arm Compute Library (https://github.com/ARM-software/ComputeLibrary; Copyright Arm
Limited, MIT licence), in NumPy's axis order. It accepts five batch_to_space rows that no kernel could satisfy; each
stands here twice, corrected and as published. Some rows have several faults, so the reason is not asserted.
"""

import httpx
import pytest


def spec(dtype):
    return lambda *shape: {"dtype": dtype, "shape": shape}


f16, f32, i32, u8, u32 = map(spec, ("float16", "float32", "int32", "uint8", "uint32"))


def request(op, inputs, y=None, **params):
    return op, {"inputs": inputs, "params": params} | ({"expect": {"y": y}} if y else {})


def argmax(x, y, **params):
    return request("argmax", {"x": x}, y, **params)


def scatter(function, data, indices, updates, y=None):
    return request("scatter", {"data": data, "indices": indices, "updates": updates}, y or data, function=function)


def dynamic(x, block_shape, y):
    return request("batch_to_space", {"x": x, "block_shape": block_shape}, y, layout="nchw")


def static(x, block, y):
    return request("batch_to_space", {"x": x}, y, block=block, layout="nchw")


VALID = {
    "sigmoid of float32": request("sigmoid", {"x": f32(2, 13, 27)}),
    "sigmoid of float16": request("sigmoid", {"x": f16(2, 13, 32)}),
    "argmax": argmax(f32(2, 16, 16, 32), i32(2, 16, 32), axis=1),
    "scatter of float32": scatter("max", f32(15), i32(15, 1), f32(15)),
    "scatter of uint8": scatter("max", u8(15), i32(15, 1), u8(15)),
    "scatter of few updates": scatter("min", f32(8), i32(2, 1), f32(2)),
    "dynamic block of one": dynamic(f32(2, 2, 13, 32), i32(2), f32(2, 2, 13, 32)),
    "dynamic wide block": dynamic(f32(16, 2, 8, 16), i32(2), f32(2, 2, 16, 64)),
    "dynamic tall block": dynamic(f32(16, 2, 8, 16), i32(2), f32(2, 2, 32, 32)),
    "static square block": static(f32(4, 2, 8, 16), [2, 2], f32(1, 2, 16, 32)),
    "static wide block": static(f32(16, 2, 8, 16), [2, 4], f32(2, 2, 16, 64)),
    "static tall block": static(f32(16, 2, 8, 16), [4, 2], f32(2, 2, 32, 32)),
}
INVALID = {
    "sigmoid of a quantised type": request("sigmoid", {"x": spec("qasymm8")(2, 13, 27)}),
    "argmax axis out of range": argmax(f32(2, 16, 3, 27), f32(2, 3, 27), axis=4),
    "argmax wrong output shape": argmax(f32(2, 16, 3, 27), f32(2, 3, 27), axis=3),
    "argmax axis kept": argmax(f32(2, 16, 16, 32), u32(2, 1, 16, 32), axis=1, dtype="uint32"),
    "scatter dtypes differ": scatter("add", f32(9), i32(3, 1), f16(3), f16(9)),
    "scatter wrong output shape": scatter("add", f32(217), i32(271, 1), f32(217), f32(3, 271)),
    "scatter updates of too high a rank": scatter("update", f32(217), i32(271, 1), f32(3, 217), f32(271)),
    "scatter float indices": scatter("sub", f32(12), f32(2, 1), f32(2)),
    "scatter counts differ": scatter("sub", f32(4, 3, 9), i32(4, 1), f32(2, 3, 9)),
    "scatter wrong index length": scatter("update", f32(2, 3, 3, 17), i32(2, 3), f32(2, 3, 17)),
    "scatter one update for two tuples": scatter("update", f32(2, 2, 2, 3, 3, 17), i32(2, 6), f32(1)),
    "dynamic block of one as published": dynamic(f32(2, 2, 13, 32), i32(2, 2), f32(2, 2, 13, 32)),
    "dynamic wide block as published": dynamic(f32(16, 2, 8, 16), i32(4, 2), f32(1, 2, 16, 64)),
    "dynamic tall block as published": dynamic(f32(16, 2, 8, 16), i32(2, 4), f32(1, 2, 32, 32)),
    "dynamic dtypes differ": dynamic(f32(2, 2, 13, 32), i32(2), f16(2, 2, 13, 32)),
    "dynamic float block": dynamic(f32(2, 2, 13, 32), f16(2), f32(2, 2, 13, 32)),
    "dynamic rank 5": dynamic(f32(4, 2, 2, 13, 32), i32(2), f32(2, 2, 13, 32)),
    "static wide block as published": static(f32(16, 2, 8, 16), [2, 4], f32(1, 2, 16, 64)),
    "static tall block as published": static(f32(16, 2, 8, 16), [4, 2], f32(1, 2, 32, 32)),
    "static dtypes differ": static(f32(4, 2, 8, 16), [2, 2], f16(1, 2, 16, 32)),
    "static negative block": static(f32(4, 2, 8, 16), [-2, 2], f32(1, 2, 16, 32)),
    "static rank 5": static(f32(4, 4, 2, 16, 32), [2, 2], f32(1, 2, 8, 32)),
}


@pytest.fixture(scope="module")
def validate(gpu):
    with httpx.Client(base_url=gpu.url) as http:
        yield lambda op, body: http.post(f"/v1/ops/{op}/validate", json=body)


@pytest.mark.parametrize("name", VALID | INVALID)
def test_verdict(validate, name):
    answer = validate(*(VALID | INVALID)[name])
    assert answer.status_code == 200
    assert answer.json()["valid"] is (name in VALID), answer.text
    assert bool(answer.json()["errors"]) is (name in INVALID)


def test_a_reduction_that_does_not_exist_is_not_found(validate):
    assert validate(*request("mean_sum", {"x": f32(2, 16, 16, 32)}, f32(2, 16, 32), axis=3)).status_code == 404
