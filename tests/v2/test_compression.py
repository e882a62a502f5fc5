import gzip
import json
import zlib

import numpy as np
import pytest

from tests.reference import assert_same_bits
from tests.v2.calls import assert_refused, binary_request, in_json, outputs_of, post

COMPRESS = {"gzip": lambda body: gzip.compress(body, 1), "deflate": lambda body: zlib.compress(body, 1)}
X = np.float32([1, 2, 3])
JSON = json.dumps({"inputs": [in_json("x", X)]}).encode()
GZIP = {"Content-Encoding": "gzip"}


def bomb(start, filler=b"\0"):
    """Inflates to 2 GiB."""
    return gzip.compress(start) + gzip.compress(filler * 2**20) * 2048


@pytest.mark.parametrize("encoding", COMPRESS)
@pytest.mark.parametrize("size", [0, 3, 700_000])
@pytest.mark.parametrize("binary", [True, False])
def test_both_ways(server, encoding, size, binary):
    x = np.arange(size if binary else size // 20, dtype=np.float32)
    body, headers = binary_request({"x": x}) if binary else (json.dumps({"inputs": [in_json("x", x)]}).encode(), {})
    headers |= {"Content-Encoding": encoding, "Accept-Encoding": encoding}
    answer = post(server, "negative", COMPRESS[encoding](body), headers)
    assert answer.headers["content-encoding"] == encoding
    assert_same_bits(outputs_of(answer)["y"], -x)


@pytest.mark.parametrize("accepted", ["gzip, deflate", "gzip;q=0", "identity", "br"])
def test_an_answer_is_compressed_only_when_one_encoding_is_asked_for(server, accepted):
    answer = post(server, "negative", JSON, {"Accept-Encoding": accepted})
    assert "content-encoding" not in answer.headers
    assert_same_bits(outputs_of(answer)["y"], -X)


def test_errors_are_never_compressed(server):
    answer = post(server, "negative", b"{}", {"Accept-Encoding": "gzip"})
    assert "content-encoding" not in answer.headers
    assert_refused(answer, 400, "inputs")


def test_gzip_files_may_be_joined(server):
    answer = post(server, "negative", gzip.compress(JSON[:9]) + gzip.compress(JSON[9:]), GZIP)
    assert_same_bits(outputs_of(answer)["y"], -X)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "cut short"),
        (JSON, "cannot be inflated"),
        (gzip.compress(JSON)[:-3], "cut short"),
        (gzip.compress(JSON)[:-8] + bytes(8), "incorrect data check"),
        (gzip.compress(JSON) + b"more", "cannot be inflated"),
        (gzip.compress(b"") * 5000, "members"),
    ],
    ids=["empty", "plain", "cut", "checksum", "trailing", "endless"],
)
def test_damaged_streams(server, body, words):
    assert_refused(post(server, "negative", body, GZIP), 400, words)


def test_a_bad_checksum_after_binary_data_is_no_answer(server):
    body, headers = binary_request({"x": np.ones(600_000, np.float32)})
    assert_refused(post(server, "negative", gzip.compress(body)[:-8] + bytes(8), headers | GZIP), 400, "data check")


def test_other_encodings_are_refused(server):
    assert_refused(post(server, "negative", JSON, {"Content-Encoding": "br"}), 400, "gzip or deflate")


def test_bombs_stop_at_the_declared_length_or_the_limit(guarded):
    before = guarded.metric("process_resident_memory_bytes")
    body, headers = binary_request({"x": X})
    assert_refused(post(guarded, "negative", bomb(body), headers | GZIP), 400, f"{len(body)} bytes it declares")
    assert_refused(post(guarded, "negative", bomb(JSON, b" "), GZIP), 413, "--max-json")
    assert guarded.metric("process_resident_memory_bytes") < before + 2**27
