import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import farop


class ByDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class ByArrayMethod:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


LAYOUTS = {
    "plain": lambda x: x,
    "fortran": np.asfortranarray,
    "strided": lambda x: x[::-1, :, ::2],
    "big-endian": lambda x: x.astype(">f4"),
    "broadcast": lambda x: np.broadcast_to(x[0, 0], (5, 4)),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), np.float32, offset=1),
    "scalar": lambda x: x[1, 1, 1],
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_goes_in_and_a_writable_array_comes_out(gpu, x, layout):
    given = LAYOUTS[layout](x)
    y = gpu.negative(given)
    assert_array_equal(y, np.asarray(-given), strict=True)
    assert type(y) is np.ndarray and y.flags.writeable and y.flags.aligned


@pytest.mark.parametrize("wrap", [ByDLPack, ByArrayMethod, memoryview, lambda x: [*x]])
def test_other_kinds_of_array(gpu, x, wrap):
    assert_array_equal(gpu.negative(wrap(x)), -x, strict=True)


def test_torch_tensors(gpu):
    torch = pytest.importorskip("torch")
    given = torch.arange(6.0, requires_grad=True).reshape(2, 3).T
    assert gpu.negative(given).tolist() == (-given).tolist()
    y = gpu.cast(given.bfloat16(), to=torch.float32)
    assert (y.dtype, y.tolist()) == (np.float32, given.tolist())


def test_jax_arrays(gpu, x, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    jnp = pytest.importorskip("jax.numpy")
    assert_array_equal(gpu.cast(jnp.asarray(x, jnp.bfloat16), to=jnp.float32), x, strict=True)


def test_bfloat16_both_ways(gpu, x):
    halves = gpu.cast(x, ml_dtypes.bfloat16)
    assert halves.dtype == ml_dtypes.bfloat16
    assert_array_equal(gpu.cast(halves[:, ::-1], to=np.float32), x[:, ::-1], strict=True)


@pytest.mark.parametrize(
    "given", ["text", np.zeros(2, np.complex64), [[1], [1, 2]], object(), np.ma.masked_equal([1, 2], 2)], ids=range(5)
)
def test_what_is_no_tensor_is_refused_by_name(gpu, given):
    with pytest.raises(farop.Invalid, match=r"^x "):
        gpu.negative(given)


def test_arguments_by_position_and_by_name(gpu, x):
    assert_array_equal(gpu.concatenate([x, -x], axis=np.int64(1)), np.concatenate([x, -x], 1))
    assert_array_equal(gpu.reshape(x, (np.int32(6), -1)), x.reshape(6, 4))
    assert_array_equal(gpu.reshape(shape=np.array([4, 6]), x=x), x.reshape(4, 6))
    assert_array_equal(gpu.run("argmax", {"x": x}, axis=1), x.argmax(1))
    assert_array_equal(gpu.clip(x, None, 2), x.clip(None, 2))
    assert gpu.scatter(indices=[[3]], updates=x[0, 0, :1], shape=(5,)).tolist() == [0, 0, 0, -7, 0]
    assert_array_equal(gpu.pad(x, 1, "edge"), np.pad(x, 1, "edge"))
    with pytest.raises(TypeError, match="x twice"):
        gpu.negative(x, x=x)
    with pytest.raises(TypeError, match="2 arguments"):
        gpu.negative(x, x)


@pytest.mark.parametrize("number", [1, 0.5, np.sqrt(4), -np.inf, np.nan])
def test_a_bare_number_takes_the_other_operands_dtype(gpu, x, number):
    want = x + np.float32(number)
    assert_array_equal(gpu.add(x, number), want, strict=True)
    assert_array_equal((gpu.lazy(x) + number).numpy(), want, strict=True)


def test_a_list_takes_the_other_operands_dtype(gpu, x):
    row = x[0, 0]
    assert_array_equal(gpu.add(row, [1, 2, 3, 0.1]), row + np.float32([1, 2, 3, 0.1]), strict=True)
    assert_array_equal(([1, 2, 3, 4] - (-gpu.lazy(row))).numpy(), row + np.float32([1, 2, 3, 4]), strict=True)
    assert_array_equal(gpu.scatter(row, [[1]], [9]), np.float32([-7, 9, -5, -4]), strict=True)
    assert_array_equal(gpu.concatenate([[], row, [0]]), np.float32([*row, 0]), strict=True)
    assert gpu.add(np.uint64([0, 0]), [1, 2**64 - 1]).tolist() == [1, 2**64 - 1]
    assert gpu.gather([0.5, 1.5], np.int8([1])).tolist() == [1.5]
    assert gpu.gather(row, []).shape == (0,)
    with pytest.raises(farop.Invalid, match="x2 has 300 at position 1, which uint8 cannot hold"):
        gpu.add(np.uint8([1, 2]), [1, 300])
    with pytest.raises(farop.Invalid, match="scale is int64"):
        gpu.layer_norm(x, [4])


def test_a_non_finite_parameter(gpu):
    assert gpu.pad(np.ones(1, np.float32), 1, constant_values=-np.inf).tolist() == [-np.inf, 1, -np.inf]


def test_errors_are_typed_and_carry_the_servers_words(gpu, x):
    with pytest.raises(farop.Invalid, match="axis") as caught:
        gpu.argmax(x, axis=7)
    assert (caught.value.status, caught.value.details[0]["path"]) == (422, "params.axis")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.code, copy.details) == (farop.Invalid, caught.value.code, caught.value.details)
    with pytest.raises(farop.Invalid):
        gpu.add(x.astype(np.uint8), 2**70)
    with pytest.raises(farop.NotFound, match="did you mean sigmoid"):
        gpu.run("sigmiod", {"x": x})
    with pytest.raises(farop.NotFound, match="did you mean multiply"):
        gpu.mul(x, x)
    with pytest.raises(TypeError, match="as a dict"):
        gpu.run("sigmoid", x)
    assert not hasattr(gpu, "sigmiod")
    assert "sigmoid" in dir(gpu)


def test_validate_takes_specs_and_arrays_and_sends_no_data(watched, relay, large):
    verdict = watched.validate("argmax", {"x": farop.Spec(np.float32, (2, 3))}, axis=1)
    assert verdict.valid and (verdict.outputs["y"].dtype, verdict.outputs["y"].shape) == ("int32", (2,))
    assert farop.Spec("int32", 3) != verdict.outputs["y"] == farop.Spec("int32", 2)
    assert not watched.validate("negative", {"x": farop.Spec("float7", 2)})
    assert not watched.validate("negative", {"x": large}, expect=farop.Spec("float32", 3))
    assert [fault.path for fault in watched.validate("argmax", {"x": large}, axis=1).errors] == ["params.axis"]
    assert max(len(body) for _, body in relay.requests) < 500


def test_validate_uses_the_values_that_decide_a_shape(gpu):
    x = farop.Spec("float32", (4, 1, 2, 2))
    for block, shape in [([2, 2], (1, 1, 4, 4)), (farop.Spec("int32", 2), (None, 1, None, None))]:
        assert gpu.validate("batch_to_space", {"x": x, "block_shape": block}).outputs["y"].shape == shape


def test_a_raw_graph(gpu, x):
    nodes = [
        {"name": "b", "op": "negative", "inputs": {"x": "a"}},
        {"name": "c", "op": "cast", "inputs": {"x": "b"}, "params": {"to": np.float16}},
    ]
    assert [kernel.nodes for kernel in gpu.validate_graph({"a": x}, nodes, ["c"]).plan.kernels] == [["b", "c"]]
    results = gpu.run_graph({"a": x}, nodes, ["b", "c"], keep=["b"])
    assert gpu.last_timing["kernels"] >= 1
    assert_array_equal(results["c"], (-x).astype(np.float16), strict=True)
    assert_array_equal(results["b"].numpy(), -x)


@pytest.mark.parametrize("make", [np.empty_like, np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x])
def test_out_receives_the_result(gpu, x, make):
    want, out = -x, make(x)
    assert gpu.negative(x, out=out) is out
    assert_array_equal(out, want)


@pytest.mark.parametrize(
    "out", [np.zeros(24, np.float32), np.zeros((2, 3, 4)), np.broadcast_to(np.float32(0), (2, 3, 4))]
)
def test_an_out_that_does_not_fit_is_refused_and_untouched(gpu, x, out):
    for call in (lambda: gpu.negative(x, out=out), lambda: gpu.put(x).numpy(out), lambda: (-gpu.put(x)).numpy(out)):
        with pytest.raises(farop.Invalid):
            call()
    assert not out.any()


def test_no_tensor_is_copied_on_its_way(gpu):
    x = np.ones(2**22, np.float32)
    out = gpu.negative(x)
    tracemalloc.start()
    try:
        gpu.negative(x, out=out)
        assert tracemalloc.get_traced_memory()[1] < 2**20
        y = gpu.negative(x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes + 2**20
    finally:
        tracemalloc.stop()
    assert (y == -1).all()


def test_threads_share_a_client(gpu):
    def work(number):
        x = np.full(1000 * number + 3, number, np.float32)
        return all((gpu.negative(x) == -number).all() and ((-gpu.put(x)).numpy() == -number).all() for _ in range(5))

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(16)))


FORKED = """
import gc, multiprocessing, sys, time
import numpy as np, farop

gpu = farop.Client(sys.argv[1])
table = gpu.put(np.arange(5, dtype=np.float32))

def work(number):
    global table
    total = sum(float((gpu.put(np.float32([number])) + table)[4]) for _ in range(5))
    table = None
    gc.collect()
    time.sleep(0.1)
    gpu.close()
    return total

with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
    assert pool.map(work, range(3), 1) == [20, 25, 30]
assert table.tolist() == [0, 1, 2, 3, 4]
assert not {"pyopencl", "fastapi", "farop_service"} & set(sys.modules)
"""


def test_forked_children_use_the_client_and_leave_their_parents_tensors_alone(server):
    subprocess.run([sys.executable, "-c", FORKED, server.url], check=True, timeout=60)


def test_a_client_can_be_pickled_and_closed(gpu, x):
    with pickle.loads(pickle.dumps(gpu)) as copy:
        assert_array_equal(copy.negative(x), -x)
    copy.close()
    with pytest.raises(farop.Error, match="closed"):
        copy.negative(x)


@pytest.mark.parametrize(
    ("body", "words"), [({"inputs": {"x": [1, 2]}}, 'like {"dtype"'), ({"axis": 1}, "no such field; use expect")]
)
def test_a_request_of_the_wrong_form_is_shown_the_right_one(server, body, words):
    assert words in server.http.post("/v1/ops/argmax/run", json=body).json()["error"]
