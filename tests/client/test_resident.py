import subprocess
import sys
import time

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import farop
from tests.client import relay as faults

ROW = np.array([[1]], np.int32)
ONE = np.ones(1, np.float32)


@pytest.fixture
def exists(server):
    with httpx.Client(base_url=server.url) as http:
        yield lambda tensor_id: http.get(f"/v1/tensors/{tensor_id}").status_code == 200


def add_one(gpu, table, updates=ONE):
    return gpu.scatter(table, ROW, updates, function="add", in_place=True)


def test_a_result_can_stay_on_the_device(gpu, x):
    kept = gpu.negative(x, keep=True)
    lazy = kept * 2
    assert kept.id and not lazy.id
    assert lazy.keep() is lazy and lazy.id
    a, b, c = gpu.keep(lazy + 1, gpu.lazy(x), gpu.put(kept))
    assert len({a.id, b.id, c.id, kept.id}) == 4
    assert_array_equal([a.numpy(), b.numpy(), c.numpy()], [1 - 2 * x, x, -x])


def test_a_tensor_lives_while_anything_refers_to_it(gpu, x, exists, eventually):
    table, witness = gpu.put(x), gpu.put(x)
    table_id, witness_id, lazy = table.id, witness.id, -table
    del table, witness
    eventually(lambda: not exists(witness_id))
    assert_array_equal(lazy.keep().numpy(), -x)
    eventually(lambda: not exists(table_id))


def test_leases_are_renewed_in_the_background(gpu, x):
    long_lived, table = gpu.put(x), gpu.put(x, ttl=1)
    time.sleep(2.2)
    assert_array_equal(gpu.read(table, long_lived), [x, x])


def test_closing_frees_and_so_does_free(server, x, exists):
    with farop.Client(server.url) as gpu:
        freed, held = gpu.put(x), gpu.put(x)
        freed.free()
        with pytest.raises(farop.Gone):
            (freed + 1).numpy()
        assert exists(held.id)
    assert not exists(held.id)


def test_a_process_that_exits_frees_its_tensors(server, exists):
    script = f"import farop; t = farop.Client({server.url!r}).put([1.0]); assert t.item() == 1; print(t.id)"
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, check=True)
    assert not exists(done.stdout.strip()) and not done.stderr


def test_an_attached_tensor_stays_its_owners(server, gpu, x):
    table = gpu.put(x)
    with farop.Client(server.url) as other:
        attached = other.attach(table.id)
        assert (attached.shape, attached.dtype) == (x.shape, x.dtype)
        assert_array_equal((-attached).numpy(), -x)
        with pytest.raises(farop.NotFound):
            other.attach("nothing")
    assert_array_equal(table.numpy(), x)


def test_in_place_runs_at_once_even_on_updates_made_from_the_table(gpu):
    table = gpu.put(np.float32([1, 2, 3]))
    assert add_one(gpu, table, table[2:] * 10) is table
    assert table.tolist() == [1, 32, 3]
    assert (-table).tolist() == [-1, -32, -3]


def test_a_lazy_tensor_from_before_an_update_never_sees_it(gpu):
    table = gpu.put(np.float32([1, 2, 3]))
    before, view, kept = -table, table[...], (-table).keep()
    add_one(gpu, table)
    for stale in (before, view, before + table):
        with pytest.raises(farop.Stale, match="keep"):
            stale.numpy()
    assert kept.tolist() == [-1, -2, -3]


def test_nor_one_by_another_client(server, gpu):
    table = add_one(gpu, gpu.put(np.float32([1, 1, 3])))
    with farop.Client(server.url) as other:
        attached = other.attach(table.id)
        before = [-table, -attached]
        assert before[1].tolist() == [-1, -2, -3]
        with farop.Client(server.url) as third:
            add_one(third, third.attach(table.id))
        for stale in before:
            for _ in range(2):
                with pytest.raises(farop.Stale):
                    stale.numpy()
        assert (-table).tolist() == (-attached).tolist() == [-1, -3, -3]


def test_a_fused_call_on_arrays_takes_the_table_as_it_finds_it(server, gpu):
    table = gpu.put(np.float32([1, 2, 3]))
    before = -table
    with farop.Client(server.url) as other:
        add_one(other, other.attach(table.id))
    assert gpu.fuse(lambda x: table + x)(ONE).tolist() == [2, 4, 4]
    with pytest.raises(farop.Stale):
        gpu.fuse(lambda x: (table + x) + before)(ONE)


def test_a_failed_update_leaves_lazy_tensors_usable(gpu):
    table = gpu.put(np.float32([1]))
    before = -table
    with pytest.raises(farop.Invalid):
        add_one(gpu, table)
    assert before.tolist() == [-1]


def test_in_place_needs_a_resident_tensor_outside_fuse(gpu):
    table = gpu.put(np.float32([1, 2, 3]))
    for data in (-table, np.float32([1, 2, 3])):
        with pytest.raises(farop.Invalid, match="resident"):
            add_one(gpu, data)
    with pytest.raises(farop.Invalid, match="in place"):
        gpu.fuse(lambda updates: add_one(gpu, table, updates))(ONE)
    assert table.tolist() == [1, 2, 3]


def test_an_update_whose_answer_is_lost_is_applied_once(watched, relay):
    table = watched.put(np.float32([1, 2, 3]))
    relay.paths()
    relay.faults += [faults.lose_the_answer, faults.cut_the_answer]
    add_one(watched, table)
    assert relay.paths() == ["/v1/ops/scatter/run"] * 3
    add_one(watched, table)
    assert table.tolist() == [1, 4, 3]


def test_room_held_by_dropped_tensors_is_reclaimed_before_giving_up(watched, relay, x, exists):
    cycle = [watched.put(x)]
    cycle.append(cycle)
    tensor_id = cycle[0].id
    del cycle
    relay.faults.append(faults.answer(507, {"error": "full", "code": "out_of_memory"}))
    assert_array_equal(watched.put(x).numpy(), x)
    assert not exists(tensor_id)
