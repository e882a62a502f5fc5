"""Tokens, and keeping web pages out of a server that has none."""

import numpy as np
import pytest

from tests.server import wire
from tests.server.wire import NEGATE, framed, put, refusal, spec

ANN, BOB = ({"Authorization": f"Bearer {token}"} for token in ("ann-secret", "bob-secret"))


@pytest.fixture(scope="module")
def guarded(start_module_server):
    return start_module_server("--max-memory", "8MiB", env={"FAROP_TOKEN": "ann-secret, bob-secret"})


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer ann-secre", "Bearer ann-secret2", "Basic ann-secret"]
)
@pytest.mark.parametrize("path", ["/v1/ops", "/v1/device", "/metrics", "/v1/tensors/x", "/nothing", "/docsx"])
def test_a_token_is_needed(guarded, path, authorization):
    response = guarded.http.get(path, headers={"Authorization": authorization} if authorization else {})
    assert "token" in refusal(response, 401) and response.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/docs", "/openapi.json"])
def test_what_stays_open(guarded, path):
    assert guarded.http.get(path).status_code == 200


def test_the_token_is_checked_before_the_body_is_read(guarded):
    with wire.Peer(guarded) as peer:
        peer.send(wire.message(wire.ramp(4000), Expect="100-continue").partition(b"{")[0])
        assert peer.answer()[0] == 401


def test_each_token_sees_only_its_own_tensors_and_keys(guarded):
    key = {"Idempotency-Key": "same"}
    id = put(guarded, [1], headers=ANN | key)
    assert put(guarded, [1], headers=BOB | key) != id
    refusal(guarded.http.get(f"/v1/tensors/{id}", headers=BOB), 404)
    refusal(guarded.http.post(NEGATE, json={"inputs": {"x": {"id": id}}}, headers=BOB), 404)
    assert guarded.http.post("/v1/tensors/release", json={"ids": [id]}, headers=BOB).json() == {"gone": [id]}
    assert guarded.http.delete(f"/v1/tensors/{id}", headers={"Authorization": "bearer ann-secret"}).status_code == 204
    refusal(guarded.http.get(f"/v1/tensors/{id}", headers=BOB), 404)


def test_each_token_has_its_own_quota(guarded):
    x = np.zeros(3 << 20, np.int8)
    request = framed(spec(x), x.tobytes())

    def store(who):
        return guarded.http.post("/v1/tensors", content=request["content"], headers=request["headers"] | who)

    assert store(ANN).status_code == 200
    assert "--quota" in refusal(store(ANN), 507)
    assert store(BOB).status_code == 200


def test_tokens_are_never_shown(guarded):
    texts = [guarded.http.get(path, headers=ANN).text for path in ("/v1/device", "/metrics")]
    id = guarded.http.get("/v1/ops?token=ann-secret", headers={"Authorization": "Bearer bad-secret"}).headers[
        "x-request-id"
    ]
    wire.eventually(lambda: id in guarded.log)
    assert "-secret" not in "".join([*texts, guarded.log, *guarded.greeting])


@pytest.mark.parametrize(
    "headers, status",
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_web_pages_cannot_drive_a_server_with_no_token(server, headers, status):
    assert server.http.post("/v1/tensors/renew", json={"ids": []}, headers=headers).status_code == status


def test_a_proxy_s_name_can_be_allowed(small):
    headers = {"Host": "GPU.example:443", "Origin": "https://gpu.example"}
    assert small.http.get("/v1/device", headers=headers).status_code == 200


def test_a_public_address_gets_a_token(start_server):
    public = start_server("--host", "0.0.0.0")
    (token,) = [line.removeprefix("token: ") for line in public.greeting if line.startswith("token: ")]
    refusal(public.http.get("/v1/device"), 401)
    assert public.http.get("/v1/device", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    assert len(token) >= 32 and token not in public.log


@pytest.mark.slow
def test_no_auth_does_not_switch_off_a_given_token(start_server):
    refusal(start_server("--no-auth", "--token", "t").http.get("/v1/device"), 401)
