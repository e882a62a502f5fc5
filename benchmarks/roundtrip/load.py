"""Small requests on bare sockets, so that the server is measured and not a client library."""

import json
import re
import select
import socket
import time
from contextlib import ExitStack
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx
import numpy as np

_PAYLOAD = np.arange(256, dtype=np.float32).tobytes()
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class Target(NamedTuple):
    address: tuple[str, int]
    request: bytes


def _target(address: str, path: str, head: object = None) -> Target:
    url = urlsplit(address if "//" in address else f"//{address}")
    text = json.dumps(head).encode() if head else b""
    lines = [
        f"POST {path} HTTP/1.1",
        f"Host: {url.netloc}",
        "Content-Type: application/octet-stream",
        f"Inference-Header-Content-Length: {len(text)}",
        f"Content-Length: {len(text) + len(_PAYLOAD)}",
    ]
    return Target((str(url.hostname), url.port or 80), "\r\n".join([*lines, "", ""]).encode() + text + _PAYLOAD)


def farop(address: str) -> Target:
    head = {"inputs": {"x": {"dtype": "float32", "shape": [256]}}, "params": {"to": "float32"}}
    return _target(address, "/v1/ops/cast/run", head)


def triton(address: str) -> Target:
    given = {"name": "x", "datatype": "FP32", "shape": [256], "parameters": {"binary_data_size": len(_PAYLOAD)}}
    return _target(
        address, "/v2/models/identity/infer", {"inputs": [given], "parameters": {"binary_data_output": True}}
    )


def torch_service(address: str) -> Target:
    return _target(address, "/identity")


def requests_per_second(target: Target, connections: int, seconds: float) -> float:
    """Each connection sends again as soon as it has its answer. Every answer is checked."""
    with ExitStack() as stack, select.epoll() as poller:
        sockets, received = {}, {}
        for _ in range(connections):
            sock = stack.enter_context(socket.create_connection(target.address))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sockets[sock.fileno()], received[sock.fileno()] = sock, b""
            poller.register(sock, select.EPOLLIN)
        start, answered = time.perf_counter(), 0
        for sock in sockets.values():
            sock.sendall(target.request)
        while sockets:
            events = poller.poll(30)
            assert events, "the server stopped answering"
            for descriptor, _ in events:
                part = sockets[descriptor].recv(4096)
                assert part, "the server closed a connection"
                answer = received[descriptor] = received[descriptor] + part
                head, _, body = answer.partition(b"\r\n\r\n")
                if not body or len(body) < int(_LENGTH.findall(head)[0]):
                    continue
                assert head.startswith(b"HTTP/1.1 200") and body.endswith(_PAYLOAD), answer[:500]
                answered, received[descriptor] = answered + 1, b""
                if time.perf_counter() - start < seconds:
                    sockets[descriptor].sendall(target.request)
                else:
                    poller.unregister(sockets.pop(descriptor))
        return answered / (time.perf_counter() - start)


def triton_version(address: str) -> str:
    return str(httpx.get(f"http://{address}/v2", trust_env=False).json()["version"])
