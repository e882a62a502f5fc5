"""The JSON of requests and answers. Only JSON types are checked: the planner judges dtypes, shapes and params."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr, ValidationError
from pydantic_core import ErrorDetails

from farop.protocol.errors import Malformed

MAX_IDS = 65536

Number = StrictBool | StrictInt | StrictFloat
Ttl = Annotated[float, Field(gt=0, allow_inf_nan=False, description="Seconds that an unused tensor stays resident.")]


class _Request(BaseModel):
    # A misspelled field must not be silently ignored.
    model_config = ConfigDict(extra="forbid")


class WireTensor(_Request):
    """Elements in `data`, at `offset` in a binary body, or on the device under `id`. Validate needs none of them."""

    dtype: str | None = None
    shape: list[int] | None = None
    data: Any = Field(None, description="Flat in C order, or nested.")
    offset: Annotated[int, Field(ge=0)] | None = None
    id: str | None = None
    version: int | None = Field(None, description="With `id`: refuse the request if the tensor was updated since.")
    region: str | None = Field(None, description="Shared memory that holds the elements at `offset`.")
    expires_in: float | None = Field(None, description="Ignored, so that an answer's tensor can be sent back as it is.")


class Expectation(_Request):
    dtype: str | None = None
    shape: list[int | None] | None = None


class Destination(_Request):
    """Room in shared memory for an output."""

    region: str
    offset: Annotated[int, Field(ge=0)] = 0
    nbytes: Annotated[int, Field(ge=0)]


class _RunOptions(_Request):
    expect: dict[str, Expectation] = {}
    keep: list[str] = Field([], description="Outputs to leave on the device.")
    ttl: Ttl | None = None
    into: dict[str, Destination] = {}
    source: bool = Field(False, description="Validate also answers each kernel's generated source.")


class OperatorRequest(_RunOptions):
    inputs: dict[str, WireTensor | Number | StrictStr] = Field({}, description='A string is "NaN" or "±Infinity".')
    params: dict[str, Any] = {}


class Node(_Request):
    name: str
    op: str
    inputs: dict[str, StrictStr | Number] = {}
    params: dict[str, Any] = {}


class GraphRequest(_RunOptions):
    inputs: dict[str, WireTensor] = {}
    nodes: list[Node] = []
    outputs: list[str]


class PutRequest(WireTensor):
    ttl: Ttl | None = None


class TensorIds(_Request):
    ids: Annotated[list[str], Field(max_length=MAX_IDS)]


class _Answer(BaseModel):
    # A newer server may say more.
    model_config = ConfigDict(extra="allow")


class Fault(_Answer):
    code: str
    path: str
    message: str


class Prediction(_Answer):
    dtype: str
    shape: tuple[int | None, ...]


class KernelSummary(_Answer):
    nodes: list[str]
    source: str | None = None


class PlanSummary(_Answer):
    kernels: list[KernelSummary]
    peak_bytes: int


class Verdict(_Answer):
    """What validate answers. It is true when the request is valid."""

    valid: bool
    outputs: dict[str, Prediction] = {}
    errors: list[Fault] = []
    plan: PlanSummary | None = None

    def __bool__(self) -> bool:
        return self.valid


class RunAnswer(_Answer):
    outputs: dict[str, WireTensor]
    timing: dict[str, Any]


class Lease(_Answer):
    id: str
    dtype: str
    shape: list[int]
    expires_in: float
    version: int


class ErrorAnswer(_Answer):
    error: str
    code: str
    details: list[dict[str, Any]] = []


Model = TypeVar("Model", bound=BaseModel)
_FAULTS_SHOWN = 20


def parse(model: type[Model], document: Any) -> Model:
    """Checks a parsed JSON document against a model, or raises Malformed with the path of each fault."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False, include_context=False)
        # pydantic reports every member of a union; when the value was an object, only the tensor's faults help.
        meant = [fault for fault in faults if not _is_scalar_member(fault["loc"])] or faults
        details = [
            {"code": fault["type"], "path": _path(fault["loc"]), "message": _explained(fault, model)}
            for fault in meant[:_FAULTS_SHOWN]
        ]
        raise Malformed(f"{details[0]['path']}: {details[0]['message']}", details=details) from None


def _explained(fault: ErrorDetails, model: type[BaseModel]) -> str:
    """pydantic's words, except where they name our classes or leave the caller guessing."""
    if fault["type"] == "extra_forbidden":
        return "there is no such field" + (f"; use {', '.join(model.model_fields)}" if len(fault["loc"]) == 1 else "")
    if fault["type"] == "model_type":
        is_tensor = WireTensor.__name__ in fault["msg"]
        return 'should be a tensor, like {"dtype": "float32", "data": [1, 2]}' if is_tensor else "should be an object"
    return fault["msg"]


def _is_scalar_member(location: tuple[int | str, ...]) -> bool:
    return len(location) > 2 and location[-1] in ("bool", "int", "float", "str")


def _path(location: tuple[int | str, ...]) -> str:
    steps = location[:-1] if _is_scalar_member(location) else location
    return ".".join(str(step) for step in steps if step != WireTensor.__name__) or "body"
