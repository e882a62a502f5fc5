"""NVIDIA's client, unmodified."""

import asyncio

import numpy as np
import pytest

from tests import reference
from tests.v2.calls import NUMPY, described

triton = pytest.importorskip("tritonclient.http")

TOKEN = {"Authorization": "Bearer sesame"}


@pytest.fixture(scope="module")
def client(guarded):
    with triton.InferenceServerClient(guarded.url.removeprefix("http://"), concurrency=4) as client:
        yield client


def inputs(binary=True, **arrays):
    return [
        triton.InferInput(**described(name, array)).set_data_from_numpy(array, binary) for name, array in arrays.items()
    ]


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("sigmoid", headers=dict(TOKEN))
    assert client.is_model_ready("affine", "2", headers=dict(TOKEN))
    assert not client.is_model_ready("affine", "3", headers=dict(TOKEN))
    assert client.get_server_metadata(dict(TOKEN))["name"] == "farop"
    assert client.get_model_metadata("labels", headers=dict(TOKEN))["outputs"] == [
        {"name": "label", "datatype": "INT32", "shape": [-1]},
        {"name": "confidence", "datatype": "FP32", "shape": [-1]},
    ]


@pytest.mark.parametrize(
    "datatype",
    [name if name in ("BOOL", "UINT64", "BF16") else pytest.param(name, marks=pytest.mark.slow) for name in NUMPY],
)
def test_every_datatype_in_both_forms(client, datatype):
    dtype = np.dtype(NUMPY[datatype])
    if reference.is_float(dtype):
        x = np.array([[0.1, np.nan, np.inf], [-0.0, -np.inf, 3]]).astype(dtype)
    else:
        x = np.array([[0, 1], [1, 1]] if datatype == "BOOL" else [[np.iinfo(dtype).min, np.iinfo(dtype).max]], dtype)
    for binary in (True,) if datatype == "BF16" else (True, False):  # The client takes BF16 only as binary.
        wanted = [triton.InferRequestedOutput("y", binary)]
        result = client.infer("transpose", inputs(binary, x=x), outputs=wanted, headers=dict(TOKEN))
        reference.assert_same_bits(result.as_numpy("y"), x.T, any_nan=True)


@pytest.mark.parametrize("algorithm", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_compression_with_every_other_option(client, algorithm, binary):
    x = np.arange(30_000, dtype=np.float32).reshape(-1, 3)
    result = client.infer(
        "affine",
        inputs(binary, x=x),
        model_version="2",
        outputs=[triton.InferRequestedOutput("scaled", binary_data=False), triton.InferRequestedOutput("y")],
        request_id="7",
        priority=1,
        timeout=10**7,
        headers=dict(TOKEN),
        query_params={"trace": 1},
        request_compression_algorithm=algorithm,
        response_compression_algorithm=algorithm,
    )
    assert result.get_response()["id"] == "7"
    reference.assert_equal(result.as_numpy("scaled"), x * np.float32([1, 2, 3]))
    reference.assert_equal(result.as_numpy("y"), x * np.float32([1, 2, 3]) + 2)


def test_parameters(client):
    x = np.arange(6, dtype=np.float32)
    result = client.infer("reshape", inputs(x=x), parameters={"shape": "[3, -1]"}, headers=dict(TOKEN))
    reference.assert_equal(result.as_numpy("y"), x.reshape(3, 2))


def test_errors_carry_the_servers_words(client):
    x = np.ones(1 << 20, np.float32)
    with pytest.raises(triton.InferenceServerException, match=r"\[401\].*token"):
        client.infer("negative", inputs(x=x))
    with pytest.raises(triton.InferenceServerException, match=r"\[422\].*axis"):
        options = {"response_compression_algorithm": "gzip", "headers": dict(TOKEN)}
        client.infer("argmax", inputs(x=x), parameters={"axis": 4}, **options)
    assert client.is_server_ready()


def test_concurrent_calls_each_get_their_own_answer(client):
    arrays = [np.full((n, 3), n, np.float32) for n in range(1, 17)]
    pending = [client.async_infer("affine", inputs(x=x), headers=dict(TOKEN)) for x in arrays]
    for x, request in zip(arrays, pending, strict=True):
        reference.assert_equal(request.get_result().as_numpy("y"), x * np.float32([1, 2, 3]) + 10)


def test_the_asyncio_client(guarded):
    from tritonclient.http.aio import InferenceServerClient

    x = np.ones((2, 3), np.float32)

    async def infer():
        async with InferenceServerClient(guarded.url.removeprefix("http://")) as client:
            assert await client.is_server_ready()
            options = {"request_compression_algorithm": "gzip", "response_compression_algorithm": "gzip"}
            return await client.infer("affine", inputs(x=x), headers=dict(TOKEN), **options)

    reference.assert_equal(asyncio.run(infer()).as_numpy("y"), x * np.float32([1, 2, 3]) + 10)
