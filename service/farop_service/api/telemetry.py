"""Prometheus metrics, and one log line for each request."""

import logging
from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from farop_service import logs
from farop_service.api.call import Call
from farop_service.engine import Engine
from farop_service.lru import Lru

_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_PROBES = ("health", "metrics")


class Telemetry:
    def __init__(self, engine: Engine, heads: Lru[object, object]) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(_EngineCollector(engine, heads))
        ProcessCollector(registry=registry)
        requests = Counter("farop_requests", "Requests answered.", ["op", "status"], registry=registry)
        errors = Counter("farop_errors", "Requests refused or failed.", ["code"], registry=registry)
        seconds = Histogram("farop_request_seconds", "Time to answer.", ["op"], registry=registry, buckets=_BUCKETS)
        phases = Counter("farop_phase_seconds", "Time by phase of a request.", ["op", "phase"], registry=registry)
        traffic = Counter("farop_body_bytes", "Bytes of bodies.", ["direction"], registry=registry)
        # Finding a series by its labels costs more than counting in it.
        self._requests, self._errors = cache(requests.labels), cache(errors.labels)
        self._seconds, self._phases = cache(seconds.labels), cache(phases.labels)
        self._received, self._sent = traffic.labels("received"), traffic.labels("sent")

    def record(self, call: Call) -> None:
        visit, op, status = call.visit, call.op or "other", call.status or 499
        self._requests(op, status).inc()
        self._seconds(op).observe(visit.elapsed)
        for phase, seconds in visit.phases.items():
            self._phases(op, phase).inc(seconds)
        if visit.kernels:
            self._phases(op, "device").inc(visit.device_ms / 1000)
        self._received.inc(call.body.position)
        self._sent.inc(call.sent)
        if call.code:
            self._errors(call.code).inc()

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


class _EngineCollector(Collector):
    """Figures that the engine keeps anyway, read when they are scraped."""

    def __init__(self, engine: Engine, heads: Lru[object, object]) -> None:
        self._engine = engine
        self._heads = heads

    def collect(self) -> Iterator[Metric]:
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
        yield _family(GaugeMetricFamily, "farop_device_memory_bytes", "Device memory.", "kind", device)
        yield _family(GaugeMetricFamily, "farop_host_memory_bytes", "Host memory for requests.", "kind", host)
        caches = {"head": self._heads, "plan": engine.planning.cache, "program": runtime.programs.cache}
        for family, name, text, figure in (
            (CounterMetricFamily, "farop_cache_hits", "Lookups that found.", lambda lru: lru.hits),
            (CounterMetricFamily, "farop_cache_misses", "Lookups that did not find.", lambda lru: lru.misses),
            (GaugeMetricFamily, "farop_cache_entries", "Entries held.", len),
        ):
            yield _family(family, name, text, "cache", {which: figure(lru) for which, lru in caches.items()})
        yield CounterMetricFamily("farop_compiles", "Programs compiled.", runtime.programs.compiles)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily], name: str, text: str, label: str, values: dict[str, int]
) -> Metric:
    family = kind(name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
