"""Looking at a cluster's replicas from outside."""

import os
import re
import signal
import subprocess
import time
from urllib.parse import urlsplit

import httpx
from prometheus_client.parser import text_string_to_metric_families


def eventually(look, seconds=90):
    """The first true thing that `look` gives."""
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return seen


def in_rotation(http, requests=40):
    """The replicas that Ray sends requests to: their own URLs, by name."""
    answers = [http.get("/v1/device") for _ in range(requests)]
    return {answer.json()["replica"]: answer.json()["replica_url"] for answer in answers if answer.is_success}


def exactly(count, http):
    return eventually(lambda: len(found := in_rotation(http)) == count and found)


def owner(tensor_id):
    return tensor_id.partition(".")[0]


def pid_at(url):
    """None if nothing listens there."""
    listing = subprocess.check_output(["ss", "-Hltnp", f"sport = :{urlsplit(url).port}"], text=True)
    return next(map(int, re.findall(r"pid=(\d+)", listing)), None)


def kill(url):
    os.kill(pid_at(url), signal.SIGKILL)


def metric(http, replica, name, **labels):
    text = http.get("/metrics", headers={"Farop-Replica": replica}).raise_for_status().text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def put_on(http, replica, data, **fields):
    tensor = {"dtype": "int32", "data": data, **fields}
    answer = http.post("/v1/tensors", json=tensor, headers={"Farop-Replica": replica})
    return answer.raise_for_status().json()["id"]


def through_the_proxy(cluster, **options):
    """A client with a transport of its own never leaves the cluster's address."""
    return cluster.client(transport=httpx.HTTPTransport(), **options)
