"""What the protocol calls a model, and each operator as one."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from farop.protocol import json_codec
from farop.protocol.errors import Invalid, Malformed, NotFound
from farop.protocol.hints import suggestion
from farop_service import ops, planner
from farop_service.api import documents
from farop_service.api.v2.wire import DATATYPES, TensorMetadata
from farop_service.engine import Engine, Job
from farop_service.planner.graph import Input, Verdict
from farop_service.settings import Settings

ANY_SIZE = -1


class Description(NamedTuple):
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    properties: dict[str, str]


class Model(Protocol):
    """One version of a model."""

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str: ...

    @property
    def label(self) -> str:
        """What metrics and logs call it."""

    def describe(self, engine: Engine) -> Description: ...

    def job(
        self, inputs: dict[str, Any], params: dict[str, Any], outputs: Sequence[str], framed: bool, settings: Settings
    ) -> Job:
        """`inputs` are tensors as /v1 spells them. No `outputs` means all. If `framed`, bytes follow the JSON."""


@dataclass(frozen=True)
class OperatorModel:
    name: str
    version: str = "1"

    @property
    def label(self) -> str:
        return self.name

    def describe(self, engine: Engine) -> Description:
        """The protocol has no word for any dtype or any rank, so these are the ones of the operator's example."""
        operator = ops.OPERATORS[self.name]
        job = documents.request_of(operator.example, documents.Reading(self.name, False, False), engine.settings).job
        inputs = job.described
        outputs = verdict_on(job, inputs, engine).outputs
        properties = {
            "summary": operator.summary,
            "datatypes": ", ".join(DATATYPES[dtype] for dtype in operator.dtypes),
            "parameters": ", ".join(operator.params.model_fields),
            "optional_inputs": ", ".join(operand.name for operand in operator.inputs if operand.optional),
        }
        return Description(
            [metadata(name, given.dtype, [ANY_SIZE] * len(given.shape)) for name, given in inputs.items()],
            [metadata(name, output.dtype, [ANY_SIZE] * len(output.shape)) for name, output in outputs.items()],
            properties,
        )

    def job(
        self, inputs: dict[str, Any], params: dict[str, Any], outputs: Sequence[str], framed: bool, settings: Settings
    ) -> Job:
        check_outputs(self, outputs, ["y"])
        document = {"inputs": inputs, "params": {name: _from_text(value) for name, value in params.items()}}
        return documents.request_of(document, documents.Reading(self.name, False, framed), settings).job


def _from_text(value: Any) -> Any:
    """A parameter of the protocol cannot be a list or null, so those come as JSON text."""
    if isinstance(value, str) and (value.lstrip().startswith("[") or value == "null"):
        with suppress(Malformed):  # The planner says what the parameter should have been.
            return json_codec.loads(value.encode())
    return value


def check_outputs(model: Model, wanted: Sequence[str], known: Sequence[str]) -> None:
    if unknown := set(wanted).difference(known):
        raise Invalid(f"{model.name} has no output {min(unknown)[:80]!r}; it has {', '.join(known)}", "unknown_output")


def metadata(name: str, dtype: str, shape: Iterable[int]) -> TensorMetadata:
    return TensorMetadata(name=name, datatype=DATATYPES[dtype], shape=list(shape))


def verdict_on(job: Job, inputs: Mapping[str, Input], engine: Engine) -> Verdict:
    return planner.validate(job.graph_with(inputs), engine.runtime.target, engine.planning.limits)


class Catalogue:
    def __init__(self, saved: Iterable[Model]) -> None:
        self.versions: dict[str, dict[str, Model]] = {}
        """By name, and then in rising order."""
        for model in sorted([*map(OperatorModel, ops.OPERATORS), *saved], key=lambda m: (m.name, int(m.version))):
            self.versions.setdefault(model.name, {})[model.version] = model

    def find(self, name: str, version: str | None = None) -> Model:
        """With no version, the highest."""
        if (versions := self.versions.get(name)) is None:
            hint = suggestion(name, self.versions) or "; /v2/models lists them"
            raise NotFound(f"there is no model {name[:80]!r}{hint}", "unknown_model")
        if version is None:
            return next(reversed(versions.values()))
        if version not in versions:
            raise NotFound(f"{name} has no version {version[:80]!r}; it has {', '.join(versions)}", "unknown_version")
        return versions[version]
