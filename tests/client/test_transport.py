"""The same faults through the blocking and the asyncio client, on farop's transport and on httpx's own."""

import asyncio
import inspect
import socket
import time

import httpx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import farop
from tests.client import relay as faults

BUSY = {"error": "the queue is full", "code": "busy"}
KINDS = {
    "sync": (farop.Client, lambda: None),
    "async": (farop.AsyncClient, lambda: None),
    "sync-httpx": (farop.Client, lambda: httpx.HTTPTransport(verify=False)),
    "async-httpx": (farop.AsyncClient, lambda: httpx.AsyncHTTPTransport(verify=False)),
}


@pytest.fixture(params=KINDS)
def connect(request):
    """Gives a blocking `negative` on a new client of each kind."""
    kind, transport = KINDS[request.param]
    clients = []

    def settle(result):
        return runner.run(result) if inspect.iscoroutine(result) else result

    def connect(url, warm=True, **options):
        clients.append(client := kind(url, transport=transport(), **options))
        if warm:
            settle(client.negative(np.zeros(1, np.float32)))
        return lambda x, **params: settle(client.negative(x, **params))

    with asyncio.Runner() as runner:
        yield connect
        for client in clients:
            settle(client.close())


def test_one_connection_serves_many_calls_and_errors(connect, relay, large):
    negative = connect(relay.url)
    for _ in range(2):
        assert_array_equal(negative(large), -large)
        with pytest.raises(farop.Invalid):
            negative(large[:9], speed=9)
    assert relay.connections == 1


@pytest.mark.parametrize("fault", [faults.chunk, faults.end_by_closing, faults.compress, faults.close_when_idle])
def test_any_framing_of_an_answer(connect, relay, large, fault):
    negative = connect(relay.url, retries=0)
    relay.faults.append(fault)
    assert_array_equal(negative(large[:100_000]), -large[:100_000])
    time.sleep(0.05)
    assert_array_equal(negative(large[:9]), -large[:9])


def test_an_answer_that_comes_a_few_bytes_at_a_time(connect, relay, x):
    negative = connect(relay.url, retries=0)
    relay.faults.append(faults.dribble)
    assert_array_equal(negative(x), -x)


@pytest.mark.parametrize(
    "fault",
    [faults.hang_up, faults.cut_the_answer, faults.answer(503, BUSY), faults.answer(502, "<html>Bad Gateway</html>")],
    ids=["hang-up", "cut", "busy", "proxy"],
)
def test_a_passing_fault_is_retried_even_with_out_on_the_input(connect, relay, large, fault):
    negative, want = connect(relay.url), -large
    relay.faults.append(fault)
    assert_array_equal(negative(large, out=large), want)


def test_retries_wait_as_asked_and_come_to_an_end(watched, relay, x):
    relay.faults.append(faults.answer(503, BUSY, "Retry-After: 1\r\n"))
    start = time.monotonic()
    assert_array_equal(watched.negative(x), -x)
    assert time.monotonic() - start >= 1
    with farop.Client(relay.url, retries=2) as impatient:
        for fault, error in ((faults.answer(503, BUSY), farop.Unavailable), (faults.hang_up, farop.ConnectionFailed)):
            relay.paths()
            relay.faults += [fault] * 3
            with pytest.raises(error):
                impatient.device()
            assert len(relay.paths()) == 3


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (faults.answer(500, {"error": "the launch failed", "code": "launch"}), farop.Error, "the launch failed"),
        (faults.answer(413, "<h1>Request Entity Too Large</h1>"), farop.TooLarge, "HTTP 413"),
        (faults.answer(301, "", "Location: https://localhost/\r\n"), farop.Error, "301: https://localhost/"),
        (faults.answer(200, "<html>Welcome</html>"), farop.Error, "not a farop server"),
        (faults.answer(200, {"status": "ok"}), farop.Error, "not a farop server"),
    ],
    ids=range(5),
)
def test_other_faults_are_not_retried(watched, relay, x, fault, error, message):
    relay.faults.append(fault)
    with pytest.raises(error, match=message):
        watched.negative(x)
    assert len(relay.paths()) == 1


def test_a_silent_server_times_out_and_the_client_goes_on(connect, relay, gpu, x):
    gpu.negative(x), gpu.negative(x[0, 0, :1])  # Compiling would outlast the timeout.
    negative = connect(relay.url, timeout=0.4)
    relay.faults.append(faults.stall)
    with pytest.raises(farop.Timeout, match="timeout="):
        negative(x)
    assert_array_equal(negative(x), -x)


def test_a_server_that_takes_no_bytes_times_out():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        transport = farop.transport.direct.DirectTransport(farop.transport.waiting.Blocking())
        with httpx.Client(transport=transport, timeout=0.1) as http, pytest.raises(httpx.WriteTimeout):
            http.post(f"http://127.0.0.1:{deaf.getsockname()[1]}", content=bytes(2**26))


def test_a_wrong_address_fails_at_once_and_is_named(connect, x):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(farop.ConnectionFailed, match=f"cannot reach a farop server at {url}"):
            connect(url, warm=False, retries=10**6)(x)


def test_a_forward_proxy_by_argument_or_environment(server, relay, large, monkeypatch):
    def proxied(**options):
        with farop.Client(server.url, **options) as gpu:
            assert_array_equal(gpu.negative(large), -large)
        return f"{server.url}/v1/ops/negative/run" in relay.paths()

    monkeypatch.setenv("no_proxy", "")
    assert proxied(proxy=relay.url)
    monkeypatch.setenv("http_proxy", relay.url)
    assert proxied()
    assert not proxied(trust_env=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert not proxied()


def test_a_transport_of_ones_own_sees_ordinary_requests(server, x):
    seen = []

    def handle(request):
        seen.append((request.url.path, request.headers["x-team"], request.headers["authorization"]))
        answer = httpx.request(request.method, request.url, headers=request.headers, content=request.content)
        return httpx.Response(answer.status_code, headers=answer.headers, content=answer.content)

    options = {"transport": httpx.MockTransport(handle), "headers": {"X-Team": "a"}, "token": " t\n"}
    with farop.Client(server.url.removeprefix("http://") + "/", **options) as gpu:
        assert_array_equal(gpu.negative(x), -x)
    assert seen[-1] == ("/v1/ops/negative/run", "a", "Bearer t")


def test_progress_is_reported_both_ways(connect, server, large):
    reports = []
    assert_array_equal(connect(server.url, progress=lambda *report: reports.append(report))(large), -large)
    for direction in ("upload", "download"):
        done, totals = zip(*((done, total) for way, done, total in reports if way == direction), strict=True)
        assert len(done) > 2 and sorted(done) == list(done) and done[-1] == totals[0] >= large.nbytes


@pytest.mark.parametrize(
    "options",
    [{"url": "ftp://x"}, {"url": "http://a:b@x"}, {"url": "http://x:port"}, {"token": "a\r\nb"}, {"tokn": "a"}],
)
def test_bad_settings_are_refused(options):
    with pytest.raises((ValueError, TypeError)):
        farop.Client(**options)
