"""From the JSON of an inference request to a Job."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from farop.protocol import dtypes, models, tensors
from farop.protocol.errors import Invalid, Malformed
from farop_service.api.v2.model import Model
from farop_service.api.v2.wire import DATATYPES, InferInput, InferRequest
from farop_service.engine import Job
from farop_service.settings import Settings, over_limit

_HINTS = frozenset({"priority", "timeout", "sequence_id", "sequence_start", "sequence_end", "content_type", "headers"})
"""What Triton's and MLServer's clients put among the parameters. None of it could change an answer here."""
_UNSUPPORTED = ("shared_memory_region", "classification")


class Inference(NamedTuple):
    job: Job
    payload_length: int
    binary: Mapping[str, bool]
    """For each output, in the order of the answer: whether it follows the JSON."""

    def check_length(self, length: int) -> None:
        if length != self.payload_length:
            raise Malformed(
                f"the inputs' binary_data_size add up to {self.payload_length}, but {length} bytes follow the JSON",
                "bad_framing",
            )


def inference_of(document: Any, model: Model, settings: Settings) -> Inference:
    _check_counts(document, 4 * settings.max_nodes)
    request = models.parse(InferRequest, document)
    inputs: dict[str, Any] = {}
    end, framed = 0, False
    for given in request.inputs:
        if given.name in inputs:
            raise Invalid(f"the input {given.name[:80]!r} is given twice", "duplicate_name")
        tensor = inputs[given.name] = {"dtype": given.datatype, "shape": given.shape}
        if (size := _binary_size(given)) is None:
            tensor["data"] = given.data
        else:
            tensor["offset"], end, framed = end, end + size, True

    by_default = request.parameters is not None and request.parameters.binary_data_output
    binary: dict[str, bool] = {}
    for output in request.outputs or ():
        _check_supported(output.name, output.parameters)
        own = output.parameters and output.parameters.binary_data
        binary[output.name] = by_default if own is None else bool(own)
    extra = (request.parameters and request.parameters.model_extra) or {}
    params = {name: value for name, value in extra.items() if name not in _HINTS}
    job = model.job(inputs, params, list(binary), framed, settings)
    return Inference(job, end, binary or dict.fromkeys(job.graph.outputs, by_default))


def _check_counts(document: Any, limit: int) -> None:
    for part in ("inputs", "outputs") if isinstance(document, dict) else ():
        if isinstance(members := document.get(part), list) and len(members) > limit:
            raise over_limit(f"the request has {len(members)} {part}", "max_nodes", limit)


def _binary_size(given: InferInput) -> int | None:
    """None if the elements are in the JSON."""
    name = given.name[:80]
    _check_supported(name, given.parameters)
    if (dtype := dtypes.canonical(given.datatype)) is None:
        known = ", ".join(DATATYPES.values())
        raise Invalid(f"{name} has the datatype {given.datatype[:40]!r}; use one of {known}", "invalid_dtype")
    size = given.parameters.binary_data_size if given.parameters else None
    if (size is None) == (given.data is None):
        raise Invalid(f"{name} must have either data or the parameter binary_data_size", "bad_tensor")
    if size is not None and size != (needed := tensors.nbytes(dtype, tensors.checked_shape(name, given.shape))):
        raise Invalid(
            f"{name} is {DATATYPES[dtype]} {given.shape}, which takes {needed} bytes, "
            f"but its binary_data_size is {size}",
            "size_mismatch",
        )
    return size


def _check_supported(name: str, parameters: BaseModel | None) -> None:
    """Ignoring one of these would give the caller something other than it expects."""
    for parameter in _UNSUPPORTED:
        if parameters is not None and parameter in (parameters.model_extra or ()):
            raise Invalid(f"{name[:80]} has the parameter {parameter}, an extension that farop lacks", "unsupported")
