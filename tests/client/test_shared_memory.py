import asyncio
import os
import tempfile
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import farop

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs Linux")


@pytest.fixture(scope="module")
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders can be too long for a socket's name.
        yield f"{folder}/farop.sock"


@pytest.fixture(scope="module")
def near(path):
    with farop.local(uds=path, token="secret") as gpu:
        yield gpu


def watched(**options):
    """A client, and the directions in which a large tensor has gone through its socket."""
    transfers = set()
    return farop.Client(token="secret", progress=lambda way, *_: transfers.add(way), **options), transfers


def regions():
    with open("/proc/self/maps") as maps:
        return maps.read().count("memfd:farop")


def test_arrays_from_empty_never_cross_the_socket(near, path, large):
    gpu, transfers = watched(url=f"unix://{path}")
    with gpu:
        both = gpu.empty((2, large.size), np.float32)
        both[0], both[1] = large, 0
        before = regions()
        out = both[1]
        assert gpu.negative(both[0], out=out) is out
        assert_array_equal(both, [large, -large])
        assert not transfers and regions() == before


def test_other_arrays_use_shared_memory_by_themselves(near, path, large):
    gpu, transfers = watched(uds=path)
    with gpu:
        assert_array_equal(gpu.negative(large), -large)
        assert transfers == {"download"}
        transfers.clear()
        before = regions()
        for number in range(10):
            assert_array_equal(gpu.negative(large + number), -(large + number))
        assert_array_equal(gpu.negative(large, out=np.empty_like(large)), -large)
        assert not transfers and regions() <= before + 1


def test_a_region_is_not_reused_while_a_view_of_a_result_is_alive(near, large):
    x = large[: 2**15]
    views = [near.negative(x + number)[5:9] for number in range(80)]
    assert_array_equal(views, [-(x[5:9] + number) for number in range(80)])


def test_out_may_be_the_input(near, large):
    x = near.empty(large.shape)
    x[:] = large
    assert_array_equal(near.slice(x, [None], [None], steps=[-1], out=x), large[::-1])


def test_results_outlive_their_client_and_asyncio_shares_too(near, path, large):
    async def main():
        async with farop.AsyncClient(uds=path, token="secret") as gpu:
            await gpu.negative(large)
            return await asyncio.gather(*(gpu.negative(large + number) for number in range(4)))

    assert_array_equal(asyncio.run(main()), [-(large + number) for number in range(4)])


def test_a_result_is_not_overwritten_under_a_forked_child(near, large):
    near.negative(large)
    y = near.negative(large)
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        os.read(reader, 1)
        os._exit(0 if (y == -large).all() else 1)
    del y
    near.negative(large + 1), near.negative(large + 2)
    os.write(writer, b".")
    assert os.waitpid(child, 0)[1] == 0


def test_refusals_are_typed(near, path, large):
    with pytest.raises(farop.Invalid):
        near.argmax(large, axis=2)
    with farop.Client(uds=path, token="wrong") as stranger, pytest.raises(farop.Unauthorized):
        stranger.negative(stranger.empty(large.shape))


@pytest.mark.slow
def test_a_client_carries_on_after_the_server_restarts(path, large):
    with farop.Client(uds=path + "2") as gpu:
        with farop.local(uds=path + "2"):
            x, table = gpu.empty(large.shape), gpu.put(large)
            x[:] = large
            assert_array_equal(gpu.negative(x), -large)
        with farop.local(uds=path + "2"):
            for _ in range(3):
                assert_array_equal(gpu.negative(x), -large)
            with pytest.raises((farop.Gone, farop.NotFound)):
                table.numpy()


def test_over_tcp_empty_is_an_ordinary_array(gpu):
    x = gpu.empty((2, 3), "bf16")
    assert (x.shape, x.dtype.name, x.flags.owndata) == ((2, 3), "bfloat16", True)
