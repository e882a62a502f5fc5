import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import farop.cli


@pytest.fixture
def cli(server, tmp_path, monkeypatch, capsys, x):
    """Runs a command line, and gives its exit status (or message) and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAROP_URL", server.url)
    np.save("x.npy", np.asfortranarray(x.astype(">f4")))

    def run(line):
        with pytest.raises(SystemExit) as stop:
            farop.cli.main(line.split())
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("line", "want"),
    [
        ("argmax x.npy --axis 1", lambda x: x.argmax(1)),
        ("argmax --keepdims x.npy --axis -1 --select-last=False", lambda x: x.argmax(-1, keepdims=True)),
        ("cast x=x.npy --to FP16", lambda x: x),
        ("reshape x.npy --shape 6,-1", lambda x: x.reshape(6, 4)),
        ("reshape x.npy --shape (24,)", lambda x: x.ravel()),
        ("add x.npy -1.5", lambda x: x - 1.5),
        ("clip x.npy --max 2", lambda x: x.clip(None, 2)),
        ("concatenate x.npy x.npy --axis 1", lambda x: np.concatenate([x, x], 1)),
        ("scatter [[1],[0]] x.npy --shape [2,3,4]", lambda x: x[::-1]),
    ],
)
def test_run(cli, x, line, want):
    assert cli(f"run {line} -o y.npy") == (0, "")
    assert_array_equal(np.load("y.npy"), want(x))


def test_run_prints_or_writes_json_or_replaces_its_input(cli, x):
    assert cli("run negative x.npy -o y.json")[0] == 0
    assert json.loads(Path("y.json").read_text())["data"] == (-x).ravel().tolist()
    assert cli("run argmax y.json") == (0, "int32 []\n0\n")
    assert cli("run negative x.npy -o x.npy")[0] == 0
    assert_array_equal(np.load("x.npy"), -x)


def test_validate(cli):
    assert cli("run argmax x.npy --axis 1 --validate") == (0, "y: int32 [2, 4]\n")
    status, text = cli("run argmax x.npy --axis 5 --validate")
    assert status == 1 and text.startswith("params.axis: ")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run argmax x.npy --axis 5 -o y.npy", "axis"),
        ("run argmax x.npy --axs 1", "argmax has no --axs; use: farop run argmax X [--axis VALUE]"),
        ("run argmax x.npy --axis", "--axis needs a value"),
        ("run argmx x.npy", "did you mean argmax"),
        ("run negative x.npy x.npy", "too many inputs"),
        ("run negative missing.npy", "missing.npy"),
        ("run negative y.npy", "y.npy has no valid .npy header"),
        ("run negative x.npy -o nowhere/y.npy", "there is no folder nowhere"),
        ("info --url unix://nothing.sock", "cannot reach"),
    ],
)
def test_a_fault_is_one_message_and_writes_nothing(cli, line, message):
    Path("y.npy").write_text("earlier")
    assert message in cli(line)[0]
    assert Path("y.npy").read_text() == "earlier"


def test_info_and_ops(cli, gpu):
    assert gpu.device()["name"].split()[0] in cli("info")[1]
    assert json.loads(cli("info --json")[1])["type"] == gpu.device()["type"]
    assert "batch_to_space" in cli("ops")[1]
    assert "--select-last" in cli("ops argmax")[1]


def test_a_long_transfer_shows_progress_on_a_terminal(cli, monkeypatch):
    np.save("long.npy", np.ones(2**22, np.float32))
    assert cli("run negative long.npy -o y.npy") == (0, "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    status, text = cli("run negative long.npy -o y.npy")
    assert status == 0 and "upload" in text and "download" in text


def test_serve_is_the_servers_own_command(cli, monkeypatch):
    help_text = subprocess.run(
        [sys.executable, "-m", "farop", "serve", "--help"], capture_output=True, text=True
    ).stdout
    assert "--device" in help_text
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    assert "pip install 'farop[server]'" in cli("serve")[0]
