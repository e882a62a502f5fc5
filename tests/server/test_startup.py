"""Start-up mends what it can and says what to do about the rest. It never dies at the first request."""

import os
import shutil
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from farop_service.__main__ import main
from tests.server import wire


@pytest.fixture
def on_pocl(server):
    if server.http.get("/v1/device").json()["platform"] != "Portable Computing Language":
        pytest.skip("needs PoCL")


def test_the_first_lines_say_where_and_on_what(server):
    device = server.http.get("/v1/device").json()
    assert server.greeting[0] == f"farop is serving at {server.url}"
    assert f"{device['name']} ({device['type']}" in server.greeting[1]
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert device["version"] == project["project"]["version"]


@pytest.mark.parametrize(
    "flag, value",
    [
        ("--max-body", "lots"),
        ("--port", "70000"),
        ("--token", "my secret"),
        ("--token", ""),
        ("--ssl-keyfile", __file__),
    ],
)
def test_a_bad_flag_is_named_without_its_value(capsys, flag, value):
    with pytest.raises(SystemExit):
        main([flag, value])
    complaint = capsys.readouterr().err.splitlines()[-1]
    assert f"error: {flag}:" in complaint and "secret" not in complaint


def test_a_port_in_use(server):
    with pytest.raises(SystemExit, match="already in use"):
        main(["--port", server.url.rpartition(":")[2]])


def test_gpu_never_falls_back(start_server, on_gpu):
    with pytest.raises(RuntimeError, match="No OpenCL device matches --device gpu"):
        start_server("--device", "gpu:99" if on_gpu else "gpu")


@pytest.mark.gpu
def test_nvidia_s_driver_is_found_without_its_icd_file(server, start_server, tmp_path):
    if "NVIDIA" not in server.greeting[1]:
        pytest.skip("needs NVIDIA's driver")
    assert "(gpu" in start_server("--device", "auto", env={"OCL_ICD_VENDORS": str(tmp_path)}).greeting[1]


def test_no_driver(on_pocl, start_server):
    with pytest.raises(RuntimeError, match=r"found: none.*farop\[cpu\]"):
        start_server("--device", "cpu", env={"POCL_DEVICES": "none"})


@pytest.mark.slow
def test_no_linker(on_pocl, start_server):
    without_gcc = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none /usr/lib/gcc && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*without_gcc, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    with pytest.raises(RuntimeError, match="apt install binutils"):
        start_server(program=[*without_gcc, sys.executable, "-m", "farop_service"])


@pytest.mark.slow
def test_a_home_that_cannot_be_written(on_pocl, start_server, tmp_path):
    (tmp_path / "file").touch()  # Even root can make no folder inside a file.
    wire.assert_works(
        start_server(env=dict.fromkeys(["HOME", "XDG_CACHE_HOME", "POCL_CACHE_DIR"], f"{tmp_path}/file/x"))
    )


@pytest.mark.slow
def test_four_servers_on_one_empty_cache(on_pocl, start_server, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        servers = list(pool.map(lambda _: start_server(env={"POCL_CACHE_DIR": str(tmp_path)}), range(4)))
        list(pool.map(wire.assert_works, servers))


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["*.so", "*.bc"])
@pytest.mark.parametrize("damage", ["cut", "zeroed"])
def test_a_damaged_cache_costs_only_time(on_pocl, start_server, tmp_path, pattern, damage):
    first = start_server(env={"POCL_CACHE_DIR": str(tmp_path)})
    wire.assert_works(first)
    first.stop()
    files = list(tmp_path.rglob(pattern))
    assert len(files) >= 2
    for file in files:
        half = file.read_bytes()[: file.stat().st_size // 8 * 4]
        file.write_bytes(half if damage == "cut" else half.ljust(file.stat().st_size, b"\0"))
    wire.assert_works(start_server(env={"POCL_CACHE_DIR": str(tmp_path)}))


def test_a_sound_cache_is_kept(on_pocl, server, start_server):
    wire.assert_works(server)
    cache = Path(
        os.environ.get("POCL_CACHE_DIR")
        or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "farop/pocl")
    )
    before = {file: file.stat().st_mtime_ns for file in cache.glob("*/*/self_test/*/*.so")}
    later = start_server()
    assert before and before == {file: file.stat().st_mtime_ns for file in before}
    later.process.stdin.close()
    assert later.process.wait(30) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_idle_server_uses_no_cpu(server):
    def ticks():
        return sum(map(int, Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))

    wire.assert_works(server)
    before = ticks()
    time.sleep(1)
    assert ticks() - before <= 3
