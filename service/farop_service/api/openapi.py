"""The OpenAPI entries of the routes that read their own bodies: a typed pair for each operator, graphs and tensors."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from farop.protocol import binary, models, npy
from farop_service import ops

Schema = dict[str, Any]

_MODELS: list[type[BaseModel]] = [
    *(models.OperatorRequest, models.GraphRequest, models.PutRequest, models.TensorIds),
    *(models.Verdict, models.RunAnswer, models.Lease, models.ErrorAnswer),
]
_ERRORS = {
    400: "The body cannot be read.",
    401: "The token is missing or wrong.",
    403: "The request came from a web page, or for an unknown host.",
    404: "There is no such operator or tensor.",
    408: "The body stopped arriving.",
    409: "A tensor is not at the version given.",
    410: "A tensor is gone; the message says why.",
    413: "The request is over a limit.",
    422: "The request is well-formed but invalid.",
    503: "The server is busy or recovering, and did nothing. See Retry-After.",
    507: "The device is out of memory.",
}
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_RAW_FORMS = {binary.CONTENT_TYPE: _BYTES, npy.CONTENT_TYPE: _BYTES}
_TENSOR_EXAMPLE = {"dtype": "float32", "data": [[1, 5], [7, 2]]}
_GRAPH_EXAMPLE = {
    "inputs": {"a": _TENSOR_EXAMPLE},
    "nodes": [
        {"name": "b", "op": "sigmoid", "inputs": {"x": "a"}},
        {"name": "c", "op": "cast", "inputs": {"x": "b"}, "params": {"to": "float16"}},
    ],
    "outputs": ["c"],
}
_VALIDATE = "Plans the request and reports its faults and outputs. It needs no data, and runs nothing."


def describe(app: FastAPI) -> Schema:
    if app.openapi_schema is None:
        spec = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
        wanted = _MODELS + list(dict.fromkeys(operator.params for operator in ops.OPERATORS.values()))
        references, definitions = models_json_schema(
            [(model, "validation") for model in wanted], ref_template="#/components/schemas/{model}"
        )
        refs = {model: reference for (model, _), reference in references.items()}
        components = spec.setdefault("components", {})
        schemas = components["schemas"] = components.get("schemas", {}) | definitions["$defs"]
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        components["responses"] = {f"Error{code}": _answer(text, _ref("ErrorAnswer")) for code, text in _ERRORS.items()}
        spec["security"] = [{"token": []}, {}]
        for operator in ops.OPERATORS.values():
            request = _operator_request(operator, schemas["OperatorRequest"], refs[operator.params])
            body = _body(request, operator.example, _RAW_FORMS)
            spec["paths"] |= _pair(f"/v1/ops/{operator.name}", operator.name, "operators", operator.doc, body)
        graph = _body(_ref("GraphRequest"), _GRAPH_EXAMPLE, {binary.CONTENT_TYPE: _BYTES})
        spec["paths"] |= _pair("/v1/graphs", "graph", "graphs", "Runs several operators, fused.", graph)
        spec["paths"] |= _tensor_paths()
        for path in spec["paths"].values():
            for operation in path.values():
                operation["responses"] |= {
                    str(code): {"$ref": f"#/components/responses/Error{code}"} for code in _ERRORS
                }
        app.openapi_schema = spec
    return app.openapi_schema


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _answer(description: str, schema: Schema, others: Schema | None = None) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}, **(others or {})}}


def _body(schema: Schema, example: Any, others: Schema | None = None) -> Schema:
    return {"required": True, "content": {"application/json": {"schema": schema, "example": example}, **(others or {})}}


def _operation(name: str, tag: str, doc: str, answer: Schema, body: Schema | None = None, status: int = 200) -> Schema:
    summary, _, description = doc.partition("\n")
    operation = {"operationId": name, "tags": [tag], "summary": summary, "description": description.strip()}
    return {**operation, "responses": {str(status): answer}, **({"requestBody": body} if body else {})}


def _operator_request(operator: ops.Operator[Any], generic: Schema, params: Schema) -> Schema:
    tensor, any_operand = _ref("WireTensor"), generic["properties"]["inputs"]["additionalProperties"]
    named = [operand for operand in operator.inputs if not operand.variadic]
    inputs = {
        "type": "object",
        "properties": {operand.name: any_operand if operand.number else tensor for operand in named},
        "patternProperties": {f"^{operand.name}[0-9]+$": tensor for operand in operator.inputs if operand.variadic},
        "required": [operand.name for operand in named if not operand.optional],
        "additionalProperties": False,
    }
    properties = generic["properties"] | {"inputs": inputs, "params": params}
    return generic | {"title": operator.name, "properties": properties, "required": ["inputs"]}


def _pair(prefix: str, name: str, tag: str, doc: str, body: Schema) -> Schema:
    outputs = _answer("The outputs, in the request's form unless Accept asks otherwise.", _ref("RunAnswer"), _RAW_FORMS)
    verdict = _answer("The verdict.", _ref("Verdict"))
    return {
        f"{prefix}/run": {"post": _operation(f"run_{name}", tag, doc, outputs, body)},
        f"{prefix}/validate": {
            "post": _operation(f"validate_{name}", tag, f"Validate {name}.\n{_VALIDATE}", verdict, body)
        },
    }


def _tensor_paths() -> Schema:
    put = _body(_ref("PutRequest"), _TENSOR_EXAMPLE, _RAW_FORMS)
    ids = _body(_ref("TensorIds"), {"ids": []})
    gone_ids = {"type": "object", "properties": {"gone": {"type": "array", "items": {"type": "string"}}}}
    lease, gone = _answer("Its id.", _ref("Lease")), _answer("The ids that were not there.", gone_ids)
    tensor = _answer("The tensor with its data.", _ref("WireTensor"), _RAW_FORMS)
    by_id = {"parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}]}
    return {
        "/v1/tensors": {"post": _operation("put_tensor", "tensors", "Leave a tensor on the device.", lease, put)},
        "/v1/tensors/renew": {"post": _operation("renew_tensors", "tensors", "Renew many leases.", gone, ids)},
        "/v1/tensors/release": {"post": _operation("release_tensors", "tensors", "Delete many tensors.", gone, ids)},
        "/v1/tensors/{id}": {
            "get": _operation("get_tensor", "tensors", "Read a tensor.", tensor) | by_id,
            "delete": _operation("delete_tensor", "tensors", "Delete a tensor.", {"description": "Done."}, None, 204)
            | by_id,
        },
    }
