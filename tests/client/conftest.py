import time

import numpy as np
import pytest

import farop
from tests.client.relay import Relay


@pytest.fixture
def relay(server):
    relay = Relay(server.url)
    yield relay
    relay.close()


@pytest.fixture
def watched(relay):
    """A client behind the relay, which has its catalogue already."""
    with farop.Client(relay.url) as client:
        client.negative  # noqa: B018
        relay.paths()
        yield client


@pytest.fixture
def x():
    """Small whole numbers, so that arithmetic on them is exact."""
    return np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7


@pytest.fixture
def large():
    return np.random.default_rng(0).standard_normal(3 * 2**18 + 5, np.float32)


@pytest.fixture(scope="session")
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)

    return wait
