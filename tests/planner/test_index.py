"""The index algebra against Python's own integers."""

import hypothesis.strategies as st
from hypothesis import given, settings

from farop_service.codegen.affine import AffineScope
from farop_service.codegen.expr import Name, Size
from farop_service.codegen.index import INT_MAX, Scope, reciprocal
from farop_service.codegen.writer import reachable

C_FUNCTIONS = {
    "quotient": lambda n, multiplier, shift: n * multiplier >> shift if 0 <= n <= INT_MAX else None,
    "clamp_index": lambda i, low, high: min(max(i, low), high),
}


def evaluate(root, variables):
    values = {}
    for expr in reachable([root]):
        operands = [values[operand] for operand in expr.operands]
        if isinstance(expr, Size):
            values[expr] = expr.value
        elif expr.template == "(uidx){} < (uidx){}":
            values[expr] = operands[0] % 2**64 < operands[1] % 2**64
        else:
            text = expr.template if isinstance(expr, Name) else expr.template.format(*(f"({n})" for n in operands))
            values[expr] = eval(text.replace("(uidx)", "").replace("(idx)", ""), C_FUNCTIONS | variables)
    return values[root]


sizes = st.sampled_from([1, 2, 3, 4, 6, 7, 8, 12, 16, 24, 64])
steps = st.tuples(
    st.sampled_from(["add", "shift", "scale", "flip", "quotient", "remainder", "join"]), sizes, st.integers(0, 9)
)


def follow(program, values):
    for kind, size, pick in program:
        last, other = values[-1], values[pick % len(values)]
        values.append(
            {
                "add": lambda a, b, n, k: a + b,
                "shift": lambda a, b, n, k: a + (k - n),
                "scale": lambda a, b, n, k: a * n,
                "flip": lambda a, b, n, k: k - a,
                "quotient": lambda a, b, n, k: a // n,
                "remainder": lambda a, b, n, k: a % n,
                "join": lambda a, b, n, k: b * n + a,
            }[kind](last, other, size, pick)
        )
    return values[-1]


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(st.sampled_from([Scope, AffineScope]), st.lists(steps, max_size=8), sizes, sizes, st.integers(0, 10**6))
def test_indices_mean_what_integers_do(kind, program, rows, extent, seed):
    scope = kind()
    index = follow(program, [scope.variable("row", rows), scope.variable("column", 200)])
    for at in range(seed, seed + 400, 37):
        variables = {"row": at // 200 % rows, "column": at % 200}
        want = follow(program, list(variables.values()))
        assert evaluate(index.expr, variables) == want
        assert index.low <= want <= index.high
        assert all(evaluate(condition, variables) for condition in index.within(extent)) == (0 <= want < extent)


@settings(max_examples=500, derandomize=True)
@given(st.integers(1, 2**33), st.integers(0, INT_MAX))
def test_dividing_by_multiplying_is_exact(divisor, numerator):
    multiplier, shift = reciprocal(divisor)
    assert multiplier < 2**32
    for n in (numerator, INT_MAX, max(INT_MAX // divisor * divisor - 1, 0)):
        assert n * multiplier >> shift == n // divisor
