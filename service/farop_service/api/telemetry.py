"""Prometheus metrics, and one log line for each request."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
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
_BATCH = 32
_BATCH_SECONDS = 0.05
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
        self._unrecorded: list[Call] = []
        self._timer: asyncio.TimerHandle | None = None
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        seconds = Histogram("farop_request_seconds", "Time to answer.", ["op"], registry=registry, buckets=_BUCKETS)
        self._seconds = cache(seconds.labels)

    def record(self, call: Call) -> None:
        """Calls are counted and logged a few at a time, after their answers have gone, which costs a third as much."""
        self._unrecorded.append(call)
        if len(self._unrecorded) == _BATCH:
            asyncio.get_running_loop().call_soon(self.flush)
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._on_timer)

    def flush(self) -> None:
        calls, self._unrecorded = self._unrecorded, []
        for call in calls:
            self._count(call)
        epoch = time.time() - time.perf_counter()
        logs.write([line for call in calls if (line := _line_for(call, epoch))])

    def _on_timer(self) -> None:
        self._timer = None
        self.flush()

    def _count(self, call: Call) -> None:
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

    def collect(self) -> Iterator[Metric]:
        self.flush()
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


def _line_for(call: Call, epoch: float) -> dict[str, Any] | None:
    """The path is left out: it may hold a tensor's id, which is all that guards it on a server with no token."""
    visit, status, client = call.visit, call.status or 499, call.scope.get("client")
    level = "warning" if status >= 500 else "debug" if call.op in _PROBES else "info"
    if not logs.is_enabled(level):
        return None
    return {
        "time": datetime.fromtimestamp(epoch + visit.started, UTC),
        "level": level,
        "message": "request",
        "request_id": call.id.decode(),
        "method": call.scope["method"],
        "op": call.op or "other",
        "status": status,
        "code": call.code or None,
        "ms": visit.elapsed * 1e6 // 1 / 1000,
        "received": call.body.position,
        "sent": call.sent,
        "token": visit.tenant if status != 401 else None,
        "client": client and client[0],
    }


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
