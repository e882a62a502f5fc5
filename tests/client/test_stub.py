import ast

import pytest

from scripts import generate_stub


def test_the_stub_is_current():
    pytest.importorskip("ruff")
    current = ast.dump(ast.parse(generate_stub.STUB.read_text())) == ast.dump(ast.parse(generate_stub.stub()))
    assert current, "run: python scripts/generate_stub.py"
