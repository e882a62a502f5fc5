import asyncio

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import farop
from tests.client import relay as faults


def run(url, scenario, **options):
    async def main():
        async with farop.AsyncClient(url, **options) as gpu:
            return await scenario(gpu)

    return asyncio.run(main())


def test_the_two_clients_have_the_same_methods():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(farop.AsyncClient) ^ public(farop.Client) == {"aclose"}


def test_calls_tensors_and_fused_functions(server, x):
    async def scenario(gpu):
        fused = gpu.fuse(lambda t: (-t).reshape(t.shape[0], -1))
        assert_array_equal(await fused(x), -x.reshape(2, 12))
        assert (await gpu.validate("negative", {"x": x})).valid
        table = await gpu.put(x)
        lazy = gpu.negative(gpu.negative(table))[1]
        assert (await lazy.spec()).shape == lazy.shape == (3, 4)
        assert_array_equal([await lazy.numpy(), np.asarray(lazy)], [x[1], x[1]])
        assert "1 kernel" in await lazy.explain()
        await gpu.scatter(table, [[0]], -table[1:], in_place=True)
        assert_array_equal(await (await fused(table)).numpy(), np.reshape([x[1], -x[1]], (2, 12)))
        with pytest.raises(farop.Stale):
            await lazy.numpy()
        return table.id

    assert httpx.get(f"{server.url}/v1/tensors/{run(server.url, scenario)}").status_code == 410


def test_an_unknown_operator_as_the_first_call(server, x):
    with pytest.raises(farop.UnknownOperator):
        run(server.url, lambda gpu: gpu.sigmiod(x))


def test_many_calls_at_once_share_a_bounded_number_of_connections(relay):
    async def scenario(gpu):
        return await asyncio.gather(*(gpu.negative(np.full(4, number, np.float32)) for number in range(200)))

    assert [y[0] for y in run(relay.url, scenario)] == [-number for number in range(200)]
    assert 1 < relay.connections <= 64
    assert relay.paths().count("/v1/ops") == 1


def test_a_cancelled_call_leaves_the_client_usable(relay, x):
    async def scenario(gpu):
        await gpu.negative(x)
        relay.faults.append(faults.stall)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(gpu.negative(x + 1), 0.1)
        return await gpu.negative(x)

    assert_array_equal(run(relay.url, scenario), -x)


def test_leases_are_renewed_through_a_transport_of_ones_own(server, x):
    async def scenario(gpu):
        table = await gpu.put(x, ttl=1)
        await asyncio.sleep(1.6)
        with pytest.raises(farop.Error, match="await"):
            (-table).shape  # noqa: B018
        return await table.numpy()

    assert_array_equal(run(server.url, scenario, transport=httpx.AsyncHTTPTransport(verify=False)), x)
