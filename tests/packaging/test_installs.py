"""farop, installed as users install it, and run outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=Path(sys.executable).parent)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not UV or not (ROOT / ".git").exists(), reason="needs uv and a git checkout"),
]

OWN_SERVER = """
import farop, farop_kernels, numpy as np, sys
assert farop_kernels.__file__.startswith(sys.prefix), farop_kernels.__file__
with farop.local() as gpu:
    print(gpu.negative(np.arange(3, dtype="int32")).tolist())
"""


def run(*command, cwd, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def install(requirement, folder):
    """The bin folder of a new virtualenv that holds only this."""
    run(UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    run(UV, "pip", "install", "--python", "venv", requirement, cwd=folder)
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It is built from the source distribution, which must therefore be whole too."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_has_every_file_of_the_packages_and_the_licence(wheel):
    tracked = run("git", "ls-files", "client/farop", "service/farop_service", "kernels/farop_kernels", cwd=ROOT)
    wanted = {path.partition("/")[2] for path in tracked.splitlines() if (ROOT / path).exists()}
    packed = set(zipfile.ZipFile(wheel).namelist())
    assert "farop_kernels/prelude.cl" in wanted
    assert wanted <= packed
    assert any(name.endswith("/LICENSE") for name in packed)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_server_serves(source, wheel, tmp_path):
    url = wheel.as_uri() if source == "wheel" else f"git+{ROOT.as_uri()}"
    programs = install(f"farop[server,cpu] @ {url}", tmp_path)
    assert run(programs / "python", "-c", OWN_SERVER, cwd=tmp_path) == "[0, -1, -2]\n"
    assert "farop[server,cluster]" in run(programs / "farop", "cluster", cwd=tmp_path, status=1)


def test_the_client_alone_needs_neither_opencl_nor_fastapi(wheel, tmp_path, server):
    programs = install(wheel, tmp_path)
    for package in ("pyopencl", "fastapi", "uvicorn"):
        assert "No module named" in run(programs / "python", "-c", f"import {package}", cwd=tmp_path, status=1)

    np.save(tmp_path / "x.npy", np.float32([1.5, -2]))
    run(programs / "farop", "run", "negative", "x.npy", "-o", "y.npy", "--url", server.url, cwd=tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [-1.5, 2]
    assert "farop[server]" in run(programs / "farop", "serve", cwd=tmp_path, status=1)
