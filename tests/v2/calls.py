"""Requests and answers of the Open Inference Protocol, written from its specification."""

import json

import ml_dtypes
import numpy as np

HEAD_LENGTH = "Inference-Header-Content-Length"
NUMPY = {
    "BOOL": np.bool_,
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": ml_dtypes.bfloat16,
}


def described(name, array):
    datatype = next(datatype for datatype, dtype in NUMPY.items() if array.dtype == dtype)
    return {"name": name, "datatype": datatype, "shape": list(array.shape)}


def in_json(name, array):
    return described(name, array) | {"data": array.ravel().tolist()}


def in_binary(name, array):
    return described(name, array) | {"parameters": {"binary_data_size": array.nbytes}}


def framed(document, payload):
    """The body and the headers."""
    head = json.dumps(document).encode()
    return head + payload, {HEAD_LENGTH: str(len(head))}


def binary_request(arrays, **parameters):
    inputs = [in_binary(name, array) for name, array in arrays.items()]
    document = {"inputs": inputs, "parameters": {"binary_data_output": True, **parameters}}
    return framed(document, b"".join(array.tobytes() for array in arrays.values()))


def post(server, model, body, headers=None):
    return server.http.post(f"/v2/models/{model}/infer", content=body, headers=headers)


def post_json(server, model, arrays, **fields):
    return post(server, model, json.dumps({"inputs": [in_json(*pair) for pair in arrays.items()], **fields}))


def outputs_of(answer):
    assert answer.status_code == 200, answer.text
    return read_answer(answer.content, answer.headers.get(HEAD_LENGTH))


def read_answer(body, head_length=None):
    position = int(head_length or len(body))
    arrays = {}
    for output in json.loads(body[:position])["outputs"]:
        dtype = NUMPY[output["datatype"]]
        if "data" in output:
            flat = np.array([float(value) if isinstance(value, str) else value for value in output["data"]], dtype)
        else:
            size = output["parameters"]["binary_data_size"]
            flat = np.frombuffer(body[position : position + size], dtype)
            position += size
        arrays[output["name"]] = flat.reshape(output["shape"])
    assert position == len(body)
    return arrays


def assert_refused(answer, status, *words):
    assert answer.status_code == status, answer.text[:500]
    assert all(word in answer.json()["error"] for word in words), answer.text
