"""What `farop cluster` refuses before it starts Ray."""

import socket

import pytest

from farop_service.cluster import main


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--replicas", "0"], "--replicas: Input should be greater than 0"),
        (["--replicas", "3", "--max-replicas", "2"], "it must be at least --replicas, 3"),
        (["--uds", "farop.sock"], "a cluster listens on TCP only"),
    ],
)
def test_a_wrong_flag_is_named(flags, cause, capsys):
    with pytest.raises(SystemExit):
        main(flags)
    assert cause in capsys.readouterr().err


def test_a_port_in_use_is_reported_at_once():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="already in use"):
        main(["--port", str(taken.getsockname()[1])])
