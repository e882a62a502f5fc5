"""Validate and run, for operators and graphs."""

from functools import partial
from typing import Any

from farop.protocol.errors import Malformed, NotFound
from farop.protocol.hints import suggestion
from farop_service import ops
from farop_service.api import answers, forms
from farop_service.api.call import Call, Handler
from farop_service.api.documents import GRAPH
from farop_service.api.reading import Reader
from farop_service.api.routing import Routes
from farop_service.engine.planning import worded


def add_to(routes: Routes, reader: Reader) -> None:
    for verb, handler in ("run", _run), ("validate", _validate):
        by_kind: dict[str, Handler] = {kind: partial(handler, reader, kind) for kind in (*ops.OPERATORS, GRAPH)}
        routes.add(f"/v1/graphs/{verb}", POST=by_kind[GRAPH])
        routes.add(f"/v1/ops/{{op}}/{verb}", POST=partial(_by_path, by_kind))
        routes.shortcuts[f"/v1/graphs/{verb}"] = by_kind[GRAPH]
        routes.shortcuts |= {f"/v1/ops/{name}/{verb}": by_kind[name] for name in ops.OPERATORS}


def known_operator(name: str) -> ops.Operator[Any]:
    if name not in ops.OPERATORS:
        hint = suggestion(name, ops.OPERATORS) or "; /v1/ops lists them"
        raise NotFound(f"there is no operator {name[:80]!r}{hint}", "unknown_operator")
    return ops.OPERATORS[name]


async def _by_path(by_kind: dict[str, Handler], call: Call) -> None:
    await by_kind[known_operator(call.scope["path_params"]["op"]).name](call)


async def _run(reader: Reader, kind: str, call: Call) -> None:
    call.op = "graph" if kind == GRAPH else kind
    call.engine.admit(call.visit)
    job, payload, form = await reader.receive(call, kind)
    form = forms.wanted(call.headers.get(b"accept", b""), form)
    if form is forms.Form.NPY and len(job.graph.outputs) != 1:
        raise Malformed(f"a .npy answer holds one tensor, but the graph has {len(job.graph.outputs)} outputs")
    outputs = await call.engine.run(job, call.visit, payload, call.headers.get(b"idempotency-key") or None)
    await answers.send_outputs(call, form, outputs)


async def _validate(reader: Reader, kind: str, call: Call) -> None:
    call.op = "validate"
    call.engine.admit(call.visit)
    job, _, _ = await reader.receive(call, kind, validating=True)
    verdict = await call.engine.validate(job, call.visit)
    answer: dict[str, Any] = {
        "valid": not verdict.faults,
        "outputs": {name: prediction._asdict() for name, prediction in verdict.outputs.items()},
        "errors": worded(verdict.faults),
    }
    if verdict.plan is not None:
        kernels = [
            {"nodes": launch.nodes, "source": launch.source} if job.source else {"nodes": launch.nodes}
            for launch in verdict.plan.launches
        ]
        answer["plan"] = {"kernels": kernels, "peak_bytes": verdict.plan.peak_bytes}
    await call.answer_json(answer, headers=[answers.timing(call.visit)[1]])
