import codecs
import json
import math
from fractions import Fraction

import numpy as np
import pytest

import farop
from farop.protocol import dtypes, json_codec, models


def decode(dtype, text, shape=None):
    return json_codec.decode_tensor("x", dtype, shape, json_codec.loads(text.encode()))


def round_trip(x):
    text = json_codec.dumps(json_codec.encode_tensor(x))
    json.loads(text, parse_constant=lambda token: pytest.fail(f"{token} is not JSON"))
    return json_codec.decode_tensor("x", **json_codec.loads(text))


@pytest.mark.parametrize("name", dtypes.NUMBERS)
def test_any_bits_survive_a_round_trip(name):
    dtype = dtypes.NUMPY[name]
    bits = np.dtype(f"u{dtype.itemsize}")
    every = np.arange(2**16).astype(bits)
    x = (every if dtype.itemsize <= 2 else np.frombuffer(np.random.default_rng(0).bytes(2**18), bits)).view(dtype)
    y = round_trip(x)
    with np.errstate(invalid="ignore"):
        assert y.dtype == dtype
        assert ((y.view(bits) == x.view(bits)) | ((x != x) & (y != y))).all()


def test_the_float32_that_shortest_digits_would_misread():
    x = np.array([0x15AE43FD, 0x95AE43FD], np.uint32).view(np.float32)
    assert round_trip(x).tobytes() == x.tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 0, 3), (1,) * 12])
def test_unusual_shapes_survive(shape):
    assert round_trip(np.ones(shape, bool)).shape == shape


def test_non_finite_values_are_read_quoted_or_bare_and_written_quoted():
    x = decode("float32", '["NaN", NaN, "Infinity", -Infinity, 1]')
    assert json.loads(json_codec.dumps(json_codec.encode_data(x))) == ["NaN", "NaN", "Infinity", "-Infinity", 1]


def test_64_bit_integers_are_exact():
    assert decode("uint64", f"[{2**64 - 1}, {2**53 + 1}, 2.0]").tolist() == [2**64 - 1, 2**53 + 1, 2]
    assert decode("int64", f"[{-(2**63)}, {2**63 - 1}]").tolist() == [-(2**63), 2**63 - 1]


@pytest.mark.parametrize(("name", "precision"), [("float16", 11), ("bfloat16", 8)])
@pytest.mark.parametrize("sign", [1, -1])
def test_16_bit_floats_are_rounded_once(name, precision, sign):
    step = Fraction(2) ** (1 - precision)
    nudges = (-(Fraction(2) ** -40), 0, Fraction(2) ** -40)
    values = [sign * (1 + (k + Fraction(1, 2)) * step + nudge) for k in range(4) for nudge in nudges]
    got = decode(name, json.dumps([float(value) for value in values]))
    assert got.astype(float).tolist() == [float(round(value / step) * step) for value in values]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", "300"),
        ("uint8", "1.5"),
        ("uint8", "-1"),
        ("int32", "NaN"),
        ("int32", '"1"'),
        ("int64", str(2**63)),
        ("int64", str(-(2**63) - 1)),
        ("uint64", str(2**64)),
        ("bool", "2"),
        ("float16", "70000"),
        ("bfloat16", "1e39"),
        ("float32", "1e39"),
        ("float32", "null"),
        ("float32", '"1.5"'),
        ("float32", "[1]"),
        ("float32", "{}"),
    ],
)
def test_a_value_that_the_dtype_cannot_hold_is_refused(dtype, value):
    with pytest.raises(farop.Invalid, match=f"at position 1, which {dtype} cannot hold"):
        decode(dtype, f"[0, {value}]")


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        ("[1]", [2], "holds 2 values, but its data has 1"),
        ("[1, 2, 3]", [2], "holds 2 values, but its data has 3"),
        ("[1]", [2**62, 2**62], f"holds {2**124} values"),
        ("[[1, 2], [3]]", None, "ragged"),
        ("[[1, 2], 3]", None, "ragged"),
        ("[[1, 2, 3], [4, 5, 6]]", [3, 2], r"nested as \[2, 3\]"),
        ("[1]", [-1], "sizes run from 0"),
        ("[]", [0, 2**62, 2**62], "multiply"),
        ("[" * 13 + "]" * 13, None, "rank 13"),
    ],
)
def test_data_must_fit_the_shape(text, shape, message):
    with pytest.raises(farop.Invalid, match=message):
        decode("float32", text, shape)


def test_nested_data_gives_the_shape():
    assert decode("FP32", "[[1, 2, 3], [4, 5, 6]]").tolist() == [[1, 2, 3], [4, 5, 6]]
    assert decode("Int8", "7").shape == ()


@pytest.mark.parametrize("body", [codecs.BOM_UTF8 + b"[Infinity]", "[Infinity]".encode("utf-16")])
def test_byte_order_marks(body):
    assert json_codec.loads(body) == [math.inf]


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"\xff\xfe\x00", b"[" * 100_000])
def test_bad_json_is_malformed(body):
    with pytest.raises(farop.Malformed):
        json_codec.loads(body)


def test_a_model_passes_verdicts_through_and_names_the_path_of_other_faults():
    unknown = {"inputs": {"x": {"dtype": "float7", "shape": [-1]}}, "params": {"speed": 9}}
    assert models.parse(models.OperatorRequest, unknown).inputs["x"].dtype == "float7"
    with pytest.raises(farop.Malformed, match=r"^inputs\.x\.shap: "):
        models.parse(models.OperatorRequest, {"inputs": {"x": {"shap": [1]}}})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1", 1),
        (".5", 0.5),
        ("-Infinity", -np.inf),
        ("True", True),
        ("None", None),
        ("none", "none"),
        ("FP32", "FP32"),
        ("2,-1", [2, -1]),
        ("(3,)", [3]),
        ("[None]", [None]),
        ("(0, 1), (2, None)", [[0, 1], [2, None]]),
        pytest.param("[" * 5000, "[" * 5000, id="deep"),
    ],
)
def test_a_value_as_people_type_it(text, value):
    assert repr(json_codec.loads_as_typed(text)) == repr(value)
