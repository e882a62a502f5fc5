import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

import farop
from farop.lazy import indexing

RUN, VALIDATE = "/v1/graphs/run", "/v1/graphs/validate"


def test_nothing_is_sent_until_a_tensor_is_read(watched, relay, x):
    table = watched.put(x)
    relay.paths()
    z = watched.cast(watched.negative(table), to="float16")
    assert repr(z) == "<farop.Tensor, lazy cast>"
    assert repr(table) == "<farop.Tensor float32 (2, 3, 4), resident>"
    assert relay.paths() == []
    assert_array_equal(np.asarray(z), (-x).astype(np.float16), strict=True)
    assert (relay.paths(), watched.last_timing["kernels"]) == ([RUN], 1)


def test_shape_and_dtype_come_from_one_cached_validate(watched, relay, x):
    for _ in range(2):
        z = watched.lazy(x).argmax(axis=1)
        assert (z.shape, z.dtype, z.ndim, z.size, z.nbytes, len(z)) == ((2, 4), np.int32, 2, 8, 32, 2)
    assert relay.paths() == [VALIDATE]


def test_asking_for_each_shape_along_a_chain_sends_each_node_once(watched, relay, x):
    z = watched.lazy(x)
    for step in range(30):
        z = z + step
        assert z.shape == x.shape
    assert max(len(body) for _, body in relay.requests) < 300


def test_an_invalid_node_raises_when_it_is_asked_about(gpu, x):
    z = gpu.lazy(x).sum(axis=9)
    for ask in (lambda: z.shape, z.numpy, z.explain):
        with pytest.raises(farop.Invalid, match="axis"):
            ask()


def test_pythons_operators(gpu, x):
    a, b = np.abs(x) + 1, x[::-1] + 0.5
    arithmetic = [operator.add, operator.sub, operator.mul, operator.truediv]
    comparisons = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]

    def expressions(a):
        results = [op(*pair) for op in arithmetic + comparisons for pair in ((a, 2), (2, a), (b, a))]
        p, q = a > 3, a < 9
        return [*results, -a, abs(-a), p & q, p | q, p ^ q, ~p, True & p]

    for got, want in zip(gpu.fuse(expressions)(a), expressions(a), strict=True):
        assert_array_equal(got, want, strict=True)
    np.testing.assert_allclose(gpu.fuse(lambda a: (a**2, 2**a))(a), (a**2, 2**a), rtol=1e-6)


def test_methods_take_their_operators_keywords(gpu, x):
    assert gpu.lazy(x).transpose(axes=(1, 0, 2)).shape == (3, 2, 4)
    assert gpu.lazy(x).reshape(shape=(4, -1)).shape == (4, 6)


def test_a_ufunc_that_would_need_the_values_is_refused(gpu, x):
    t = gpu.lazy(x)
    for misuse in (lambda: np.sin(t), lambda: np.add.outer(t, t), lambda: np.add(x, t, out=x)):
        with pytest.raises(TypeError, match="read the Tensor"):
            misuse()


def test_bitwise_operators_are_not_mistaken_for_logical_ones(gpu):
    integers = gpu.lazy([1, 2])
    for misuse in (lambda: integers & integers, lambda: ~(integers + 1), lambda: np.arange(2) | (integers > 1)):
        with pytest.raises(TypeError, match="need bool"):
            misuse()


@pytest.mark.parametrize(
    "expression",
    [
        lambda t: t.reshape(4, 6).T.astype(np.int32).flatten(),
        lambda t: t.transpose(2, 0, 1).swapaxes(0, -1).reshape((3, 1, 8)).squeeze().clip(0, 5),
        lambda t: np.sum(t, axis=1).max(axis=0, keepdims=True),
        lambda t: np.ones((2, 3), np.float32) @ (t[0] @ t[1].T),
        lambda t: t[1, ::-2, None, 1:],
        lambda t: t[..., -1][[1, 0, -1]],
        lambda t: t[:, 5:],
        lambda t: np.maximum(np.abs(np.round(t / 4)), 2),
        lambda t: np.array([True, True, False, True]) & (np.sqrt(4) < t),
    ],
    ids=range(9),
)
def test_methods_and_indexing_are_numpys(gpu, x, expression):
    assert_array_equal(expression(gpu.put(x)).numpy(), expression(x), strict=True)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data(), hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
def test_any_basic_index_becomes_the_right_slice_and_shape(data, shape):
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    x = y = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    cuts, final = indexing.basic(shape, key if isinstance(key, tuple) else (key,))
    for start, end, axis, step in zip(*cuts.values(), strict=True) if cuts else ():
        y = y[(slice(None),) * axis + (slice(start, end, step),)]
    assert_array_equal(y if final is None else y.reshape(final), np.asarray(x[key]), strict=True)


@pytest.mark.parametrize("key", [2, (0, 0, 0, 0), (..., ...), 1.0, True, (0, [1])], ids=str)
def test_a_bad_index_raises_index_error(gpu, x, key):
    with pytest.raises(IndexError):
        gpu.lazy(x)[key]


def test_several_tensors_are_read_in_one_request(watched, relay, x):
    table, local = watched.put(x), watched.lazy(x)
    z = -table
    relay.paths()
    got = watched.read(z, table, local, z + 1, z)
    assert_array_equal(got, [-x, x, x, 1 - x, -x])
    assert relay.paths() == [RUN]
    assert not np.shares_memory(got[0], got[4])


def test_a_lazy_tensor_does_not_see_later_writes_to_an_array(gpu, x):
    want, table = x * 2, gpu.put(x)
    lazies = [table + x, gpu.lazy(x) * 2, gpu.fuse(operator.add)(table, x)]
    x[...] = 0
    assert_array_equal(gpu.read(*lazies), [want] * 3)


def test_a_long_chain_needs_no_recursion(gpu, x):
    z = gpu.lazy(x)
    for _ in range(4000):
        z = z.reshape(-1)
    assert z.shape == (24,)
    assert_array_equal(z.numpy(), x.ravel())


def test_explain_shows_kernels_and_on_request_their_source(gpu, x):
    fused = gpu.fuse(lambda t: gpu.cast(gpu.sigmoid(t), to="float16"))
    text = fused.explain(x)
    assert "2 nodes in 1 kernel" in text and "kernel 1: sigmoid_0, cast_1" in text and "float16 [2, 3, 4]" in text
    assert "kernel void" not in text
    assert "kernel void" in fused(gpu.put(x)).explain(source=True)


def test_a_fused_function_is_one_request_with_any_structure(watched, relay, x):
    bias = np.ones(4, np.float32)

    @watched.fuse
    def inner(t):
        return t + watched.negative(bias)

    @watched.fuse
    def outer(pair, *, scale):
        """Its own words."""
        return {"sum": inner(pair[0]) + pair[1], "rest": [pair[0] * scale, pair[0], "label"]}

    for _ in range(2):
        got = outer((x, x), scale=2)
        assert relay.paths() == [RUN]
        assert_array_equal(got["sum"], 2 * x - bias)
        assert_array_equal(got["rest"][:2], [x * 2, x])
        assert got["rest"][2] == "label" and not np.shares_memory(got["rest"][1], x)
        bias += 1
    assert outer.__doc__ == "Its own words."


def test_a_method_can_be_fused(gpu, x):
    class Layer:
        sign = -1

        @gpu.fuse
        def __call__(self, t):
            return t * self.sign

    assert_array_equal(Layer()(x), -x)


@pytest.mark.parametrize(
    "misuse",
    [lambda t: t if t.sum() > 0 else -t, np.asarray, float, lambda t: t.keep(), lambda t: t.negative(keep=True)],
)
def test_a_traced_value_cannot_be_read(gpu, x, misuse):
    with pytest.raises(farop.TraceError):
        gpu.fuse(misuse)(x)
    assert type(gpu.negative(x)) is np.ndarray
