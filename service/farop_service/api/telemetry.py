"""Prometheus metrics, and one log line for each request."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from farop_service import logs
from farop_service.api.call import Call
from farop_service.engine import Engine
from farop_service.lru import Lru

_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_PROBES = ("health", "metrics")


class Telemetry(Collector):
    """Everything here runs on the event loop, so counts are plain numbers: a locked Counter costs ten times more."""

    def __init__(self, engine: Engine, heads: Lru[Any, Any]) -> None:
        self._engine = engine
        self._heads = heads
        self._requests: defaultdict[tuple[str, int], float] = defaultdict(float)
        self._errors: defaultdict[str, float] = defaultdict(float)
        self._phases: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._traffic = {"received": 0, "sent": 0}
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        seconds = Histogram("farop_request_seconds", "Time to answer.", ["op"], registry=registry, buckets=_BUCKETS)
        self._seconds = cache(seconds.labels)

    def record(self, call: Call) -> None:
        visit, op, status = call.visit, call.op or "other", call.status or 499
        self._requests[op, status] += 1
        self._seconds(op).observe(visit.elapsed)
        for phase, seconds in visit.phases.items():
            self._phases[op, phase] += seconds
        if visit.kernels:
            self._phases[op, "device"] += visit.device_ms / 1000
        self._traffic["received"] += call.body.position
        self._traffic["sent"] += call.sent
        if call.code:
            self._errors[call.code] += 1

        level = logging.WARNING if status >= 500 else logging.DEBUG if op in _PROBES else logging.INFO
        if logs.log.isEnabledFor(level):
            client = call.scope.get("client")
            # The path is left out: it may hold a tensor's id, which is all that guards it on a server with no token.
            fields = {
                "request_id": call.id.decode(),
                "method": call.scope["method"],
                "op": op,
                "status": status,
                "code": call.code or None,
                "ms": round(visit.elapsed * 1000, 3),
                "received": call.body.position,
                "sent": call.sent,
                "token": visit.tenant if status != 401 else None,
                "client": client and client[0],
            }
            logs.event(level, "request", fields)

    def collect(self) -> Iterator[Metric]:
        yield _counters("farop_requests", "Requests answered.", ["op", "status"], self._requests)
        yield _counters("farop_errors", "Requests refused or failed.", ["code"], self._errors)
        yield _counters("farop_phase_seconds", "Time by phase of a request.", ["op", "phase"], self._phases)
        yield _counters("farop_body_bytes", "Bytes of bodies.", ["direction"], self._traffic)

        engine, runtime = self._engine, self._engine.runtime
        pinned = runtime.transfers.pinned
        runtime.pool.settle()
        pinned.settle()
        waiting = engine.device_budget.waiting + engine.host_budget.waiting
        yield GaugeMetricFamily("farop_ready", "1 while the device is in order.", engine.state == "ready")
        yield GaugeMetricFamily("farop_queue_length", "Requests in progress or waiting.", engine.visits)
        yield GaugeMetricFamily("farop_queue_waiting", "Requests waiting for memory.", waiting)
        yield GaugeMetricFamily("farop_resident_tensors", "Tensors on the device.", len(engine.residents))
        yield GaugeMetricFamily("farop_shared_regions", "Regions of shared memory mapped.", len(engine.regions))
        yield CounterMetricFamily("farop_device_losses", "Times that the device was lost.", engine.losses)
        device = {
            "limit": engine.memory_limit,
            "used": runtime.pool.used_bytes,
            "pooled": runtime.pool.free_bytes,
            "resident": engine.residents.nbytes,
            "reserved": engine.device_budget.reserved,
        }
        host = {"buffered": engine.host_budget.reserved, "pinned": pinned.used_bytes + pinned.free_bytes}
        yield _gauges("farop_device_memory_bytes", "Device memory.", ["kind"], device)
        yield _gauges("farop_host_memory_bytes", "Host memory for requests.", ["kind"], host)

        caches: list[Lru[Any, Any]] = [self._heads, engine.planning.cache, runtime.programs.cache]
        named = list(zip(("head", "plan", "program"), caches, strict=True))
        yield _counters("farop_cache_hits", "Lookups that found.", ["cache"], {k: lru.hits for k, lru in named})
        yield _counters("farop_cache_misses", "Lookups that did not.", ["cache"], {k: lru.misses for k, lru in named})
        yield _gauges("farop_cache_entries", "Entries held.", ["cache"], {k: len(lru) for k, lru in named})
        yield CounterMetricFamily("farop_compiles", "Programs compiled.", runtime.programs.compiles)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    text: str,
    labels: list[str],
    values: Mapping[Any, float],
) -> Metric:
    family = kind(name, text, labels=labels)
    for key, value in values.items():
        family.add_metric([str(label) for label in key] if isinstance(key, tuple) else [key], value)
    return family


_counters = partial(_family, CounterMetricFamily)
_gauges = partial(_family, GaugeMetricFamily)
