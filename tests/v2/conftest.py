import json
import shutil
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "models"


def _affine(bias):
    return {
        "inputs": {"x": {"dtype": "FP32", "shape": [None, 3]}, "scale": {"file": "scale.npy"}},
        "nodes": [
            {"name": "scaled", "op": "multiply", "inputs": {"x1": "x", "x2": "scale"}},
            {"name": "y", "op": "add", "inputs": {"x1": "scaled", "x2": bias}},
        ],
        "outputs": ["y", "scaled"],
    }


@pytest.fixture(scope="session")
def models_folder(tmp_path_factory):
    """`labels` from the examples, and versions 2 and 10 of `affine`: x * [1, 2, 3] + version."""
    folder = tmp_path_factory.mktemp("models")
    shutil.copy(EXAMPLES / "labels.json", folder)
    (folder / "affine").mkdir()
    np.save(folder / "affine" / "scale.npy", np.array([1, 2, 3], ">f4"))
    (folder / "affine" / "2.json").write_text(json.dumps(_affine(2)))
    (folder / "affine" / "10.json").write_text(json.dumps(_affine(10)), encoding="utf-8-sig")
    (folder / "._labels.json").write_bytes(b"\0\5\26\7")
    (folder / "README.md").write_text("Not a model.")
    return folder


@pytest.fixture(scope="session")
def guarded(start_session_server, models_folder):
    """A server with saved graphs, low limits and the token `sesame`, which its `http` sends."""
    server = start_session_server(
        *("--models", models_folder, "--token", "sesame", "--max-body", "32MiB", "--max-json", "1MiB")
    )
    server.http.headers["Authorization"] = "Bearer sesame"
    return server
