"""An HTTP relay in front of a real server, which records requests and can misbehave on cue."""

import contextlib
import gzip
import json
import re
import socket
import threading
import time
from collections import deque
from urllib.parse import urlsplit


def read_message(stream):
    """The head and body of one HTTP message that has a length; None at the end of the stream."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (line := stream.readline()):
            return None
        head += line
    length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
    return head, stream.read(int(length[1])) if length else b""


class Relay:
    """`faults` holds one for each coming request. A fault is given the client's socket and a function that gets the
    server's answer; the connection is closed after it."""

    def __init__(self, url):
        self.faults = deque()
        self.requests = []
        self.connections = 0
        self._upstream = (urlsplit(url).hostname, urlsplit(url).port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def paths(self):
        """Those asked for since the last call, but for the ones that leases cause in the background."""
        paths = [head.split()[1].decode() for head, _ in self.requests]
        self.requests.clear()
        return [path for path in paths if not path.endswith(("/renew", "/release", "/delete"))]

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), client, client.makefile("rb") as stream:
            while request := read_message(stream):
                self.requests.append(request)
                if self.faults:
                    return self.faults.popleft()(client, lambda request=request: self._forward(*request))
                client.sendall(b"".join(self._forward(*request)))

    def _forward(self, head, body):
        head = re.sub(rb"^(\w+) http://[^/]+", rb"\1 ", head)  # As a forward proxy is asked.
        head = re.sub(rb"(?im)^host: .*", b"host: localhost\r", head)
        with socket.create_connection(self._upstream) as server, server.makefile("rb") as stream:
            server.sendall(head + body)
            return read_message(stream)


def hang_up(client, forward):
    pass


def lose_the_answer(client, forward):
    forward()


def cut_the_answer(client, forward):
    head, body = forward()
    client.sendall(head + body[: len(body) * 3 // 4])


def close_when_idle(client, forward):
    client.sendall(b"".join(forward()))


def stall(client, forward):
    client.recv(1)


def dribble(client, forward):
    answer = b"HTTP/1.1 100 Continue\r\n\r\n" + b"".join(forward())
    for start in range(0, len(answer), 7):
        client.sendall(answer[start : start + 7])
        time.sleep(0.002)


def _reframed(head, field):
    return re.sub(rb"(?im)^content-length: *\d+", field, head)


def chunk(client, forward):
    head, body = forward()
    parts = [body[start : start + 1001] for start in range(0, len(body), 1001)] + [b""]
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in parts)
    client.sendall(_reframed(head, b"Transfer-Encoding: chunked") + chunks)


def end_by_closing(client, forward):
    head, body = forward()
    client.sendall(_reframed(head, b"Connection: close") + body)


def compress(client, forward):
    head, body = forward()
    packed = gzip.compress(body)
    client.sendall(_reframed(head, b"Content-Encoding: gzip\r\nContent-Length: %d" % len(packed)) + packed)


def answer(status, body, fields=""):
    text = body.encode() if isinstance(body, str) else json.dumps(body).encode()
    head = f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(text)}\r\n{fields}\r\n"
    return lambda client, forward: client.sendall(head.encode() + text)
