import asyncio
import itertools
import threading

import numpy as np
import pytest

import farop


def batches(taken=None):
    for number in itertools.count():
        if taken is not None:
            taken.append(number)
        yield np.full(4, number, np.float32)


def test_results_come_in_order_with_several_in_flight_and_few_read_ahead(gpu):
    together, taken = threading.Barrier(3, timeout=20), []

    def function(batch):
        if batch[0] < 3:
            together.wait()
        return gpu.negative(batch)

    for number, y in zip(range(20), gpu.map(function, batches(taken), in_flight=3), strict=False):
        assert y[0] == -number
        assert len(taken) <= number + 3


def test_lazy_results_are_read_and_progress_is_shown(gpu, capsys):
    table = gpu.put(np.ones(4, np.float32))
    results = list(gpu.map(lambda batch: table + batch, list(itertools.islice(batches(), 5)), progress=True))
    assert [(type(y), y[0]) for y in results] == [(np.ndarray, number + 1) for number in range(5)]
    assert "5/5" in capsys.readouterr().err


def test_an_error_comes_in_its_turn(gpu, x):
    results = gpu.map(gpu.negative, [x, "text", x])
    assert next(results).shape == x.shape
    with pytest.raises(farop.Invalid):
        next(results)


def test_the_async_twin(server):
    async def main():
        taken, got = [], []
        async with farop.AsyncClient(server.url) as gpu:
            async for y in gpu.map(gpu.negative, itertools.islice(batches(taken), 20), in_flight=3):
                assert min(len(got) + 3, 20) == len(taken)
                got.append(y[0])
        return got

    assert asyncio.run(main()) == [-number for number in range(20)]
