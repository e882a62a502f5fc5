import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import farop


def test_local_serves_with_the_given_flags_until_it_is_closed(x):
    with farop.local(token="secret", max_body=2**20) as gpu:
        assert_array_equal(gpu.negative(x), -x)
        with pytest.raises(farop.TooLarge, match="--max-body"):
            gpu.negative(np.zeros(2**24, np.float32))
        with farop.Client(gpu.url) as stranger, pytest.raises(farop.Unauthorized):
            stranger.device()
    assert gpu.process.returncode is not None


def test_a_server_that_cannot_start_says_why():
    with pytest.raises(farop.Error, match=r"(?s)did not start.*no such device"):
        farop.local(device="no such device")


@pytest.mark.slow
def test_the_server_does_not_outlive_a_killed_parent(eventually):
    script = "import farop, os; gpu = farop.local(); print(gpu.url, flush=True); os.kill(os.getpid(), 9)"
    url = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True).stdout.strip()
    assert url.startswith("http://")

    def gone():
        try:
            with farop.Client(url, retries=0) as gpu:
                gpu.device()
        except farop.Error as error:
            return error.code == "unreachable"

    eventually(gone)
