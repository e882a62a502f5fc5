import pytest

from tests.ops.harness import STYLES, Runner


@pytest.fixture(params=STYLES)
def kernels(request):
    """Each style of kernel in turn."""
    return Runner(request.param)
