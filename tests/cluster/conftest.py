import importlib.util
import json
import shutil
import subprocess
import sys

import pytest

from tests.servers import Server


@pytest.fixture(scope="session")
def isolated():
    """Ray looks for its own address and for cloud metadata, so it starts only where it can reach nothing."""
    if not importlib.util.find_spec("ray") or not shutil.which("ip"):
        pytest.skip("needs Ray and iproute2; run scripts/test-cluster")
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if {link.get("ifname", "lo") for link in links} != {"lo"}:
        pytest.skip("needs a network namespace with only loopback; run scripts/test-cluster")


@pytest.fixture(scope="module")
def start_cluster(isolated, start_module_server):
    def start(*flags, env=None) -> Server:
        program = [sys.executable, "-m", "farop", "cluster"]
        return start_module_server("--device", "cpu", *flags, env=env, program=program)

    return start
