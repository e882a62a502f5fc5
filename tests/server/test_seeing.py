"""Timing, logs, metrics and OpenAPI."""

import json
import re
from pathlib import Path

from farop_service.settings import Settings, flag
from tests.server import wire
from tests.server.wire import NEGATE, eventually, tensor

REQUEST = {"inputs": {"x": tensor([1, 2, 3])}}


def test_an_answer_says_where_its_time_went(server):
    response = server.http.post(NEGATE, json=REQUEST)
    timing = response.json()["timing"]
    header = dict(entry.split(";dur=") for entry in response.headers["server-timing"].split(", "))
    assert timing.pop("kernels") == 1
    assert {f"{name}_ms": float(value) for name, value in header.items()} == {k: round(v, 3) for k, v in timing.items()}
    total, device = timing.pop("total_ms"), timing.pop("device_ms")
    assert 0 < device <= timing["run_ms"] and abs(sum(timing.values()) - total) < 0.01


def test_the_request_id_leads_to_the_log(server):
    responses = [server.http.post(NEGATE, json=REQUEST), server.http.post(NEGATE), server.http.get("/v1/ops")]
    ids = [response.headers["x-request-id"] for response in responses]
    eventually(lambda: ids[-1] in server.log)
    lines = [json.loads(line) for line in server.log.splitlines() if any(id in line for id in ids)]
    assert [(line["request_id"], line["op"], line["status"], line["code"]) for line in lines] == [
        (ids[0], "negative", 200, None),
        (ids[1], "negative", 400, "bad_json"),
        (ids[2], "other", 200, None),
    ]


def test_metrics_count(server):
    series = [
        ("farop_requests_total", {"op": "negative", "status": "200"}),
        ("farop_errors_total", {"code": "unknown_operator"}),
        ("farop_request_seconds_count", {"op": "negative"}),
        ("farop_cache_hits_total", {"cache": "head"}),
        ("farop_cache_hits_total", {"cache": "plan"}),
        ("farop_cache_hits_total", {"cache": "program"}),
        ("farop_body_bytes_total", {"direction": "received"}),
    ]
    first = server.http.post(NEGATE, json=REQUEST)
    before = [server.metric(name, **labels) for name, labels in series]
    server.http.post(NEGATE, json=REQUEST)
    server.http.post("/v1/ops/mischief/run")
    growth = [server.metric(name, **labels) - was for (name, labels), was in zip(series, before, strict=True)]
    assert growth == [1, 1, 1, 1, 1, 1, len(first.request.content)]
    assert server.metric("farop_phase_seconds_total", op="negative", phase="device") > 0
    assert "mischief" not in server.http.get("/metrics").text


def test_every_operator_has_a_typed_entry_with_a_valid_example(server):
    spec = server.http.get("/openapi.json").json()
    for operator in server.http.get("/v1/ops").json()["ops"]:
        name = operator["name"]
        assert server.http.get(f"/v1/ops/{name}").json() == operator
        body = spec["paths"][f"/v1/ops/{name}/run"]["post"]["requestBody"]["content"]["application/json"]
        params = spec["components"]["schemas"][body["schema"]["properties"]["params"]["$ref"].rpartition("/")[2]]
        assert list(params["properties"]) == list(operator["params"])
        assert server.http.post(f"/v1/ops/{name}/validate", json=body["example"]).json()["valid"], name
    graph = spec["paths"]["/v1/graphs/run"]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert len(wire.data(server.http.post("/v1/graphs/run", json=graph), "c")) == 4


def test_the_manual_names_every_flag_and_metric(server):
    manual = (Path(__file__).parents[2] / "docs" / "server.md").read_text()
    metrics = re.findall(r"^# TYPE (farop_\w+)", server.http.get("/metrics").text, re.M)
    names = [*map(flag, Settings.model_fields), *(name for name in metrics if not name.endswith("_created"))]
    assert len(metrics) > 10 and [name for name in names if f"`{name}`" not in manual] == []
