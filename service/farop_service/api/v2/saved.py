"""The graphs in the --models folder: reading them, serving them as models, and warming them up."""

import contextlib
import math
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from farop.protocol import dtypes, json_codec, models, npy, tensors
from farop.protocol.errors import Error, Invalid
from farop_service import logs, ops, planner
from farop_service.api import documents
from farop_service.api.documents import GRAPH, Reading
from farop_service.api.v2.model import ANY_SIZE, Description, check_outputs, metadata, verdict_on
from farop_service.api.v2.wire import DATATYPES
from farop_service.engine import Engine, Inline, Job, Resident, Visit
from farop_service.engine.planning import worded
from farop_service.plan import Shape, Spec
from farop_service.planner.graph import Input
from farop_service.settings import Settings

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_VERSION = re.compile(r"[1-9][0-9]{0,17}")
_STRETCHES = (2, 48)
"""Sizes that may vary are multiplied by these, to see which sizes of the outputs follow."""


class BadModel(ValueError):
    """The message names the file and its fault."""


class _SavedTensor(BaseModel):
    model_config = ConfigDict(extra="forbid")

    dtype: str | None = None
    shape: list[Annotated[int, Field(ge=ANY_SIZE)] | None] | None = None
    data: Any = None
    file: str | None = None

    @property
    def sizes(self) -> Shape | None:
        return None if self.shape is None else tuple(ANY_SIZE if size is None else size for size in self.shape)


class _SavedFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    summary: str = ""
    inputs: dict[str, _SavedTensor]
    nodes: list[Any]
    outputs: list[str]
    warm: list[dict[str, list[NonNegativeInt]]] = Field([{}], min_length=1)


@dataclass(frozen=True, eq=False)
class SavedModel:
    name: str
    version: str
    path: Path
    summary: str
    template: Job
    """The graph, with its constants as the only inputs."""
    declared: dict[str, Spec]
    """The inputs that a request brings."""
    warm_shapes: list[dict[str, Shape]]
    outputs: dict[str, Spec]

    @property
    def label(self) -> str:
        return f"model/{self.name}"

    def describe(self, engine: Engine) -> Description:
        inputs = [metadata(name, *spec) for name, spec in self.declared.items()]
        outputs = [metadata(name, *spec) for name, spec in self.outputs.items()]
        return Description(inputs, outputs, {"summary": self.summary})

    def job(
        self, inputs: dict[str, Any], params: dict[str, Any], outputs: Sequence[str], framed: bool, settings: Settings
    ) -> Job:
        if params:
            raise Invalid(f"{self.name} takes no parameters, but got {min(params)[:80]!r}", "unknown_param")
        check_outputs(self, outputs, self.template.graph.outputs)
        if unknown := inputs.keys() - self.declared.keys():
            takes = ", ".join(self.declared) or "none"
            raise Invalid(f"{self.name} has no input {min(unknown)[:80]!r}; it takes {takes}", "unknown_input")
        if missing := self.declared.keys() - inputs.keys():
            raise Invalid(f"{self.name} needs the input {min(missing)}", "missing_input")
        job = documents.request_of({"inputs": inputs, "outputs": []}, Reading(GRAPH, False, framed), settings).job
        for name, given in job.inputs.items():
            assert not isinstance(given, Resident)
            _check_fit(name, given.spec, self.declared[name])
        graph = replace(self.template.graph, outputs=outputs) if outputs else self.template.graph
        return Job(graph, {**self.template.inputs, **job.inputs})


def _check_fit(name: str, given: Spec, declared: Spec) -> None:
    if given.dtype != declared.dtype:
        raise Invalid(f"{name} must be {DATATYPES[declared.dtype]}, but is {DATATYPES[given.dtype]}", "invalid_dtype")
    sizes = zip(given.shape, declared.shape, strict=False)
    if len(given.shape) != len(declared.shape) or any(wanted not in (size, ANY_SIZE) for size, wanted in sizes):
        raise Invalid(f"{name} must have shape {list(declared.shape)}, but has {list(given.shape)}", "invalid_shape")


def load(engine: Engine) -> list[SavedModel]:
    """Every NAME.json and NAME/VERSION.json of the folder, planned for this device. Raises BadModel."""
    if (folder := engine.settings.models) is None:
        return []
    found: dict[tuple[str, str], SavedModel] = {}
    for path in sorted([*folder.glob("*.json"), *folder.glob("*/*.json")]):
        parts = path.relative_to(folder).with_suffix("").parts
        if any(part.startswith(".") for part in parts):  # Editors' copies, and the insides of a Kubernetes volume.
            continue
        name, version = (*parts, "1")[:2]
        with _blamed_on(path):
            if not (_NAME.fullmatch(name) and _VERSION.fullmatch(version)):
                raise Invalid("call it NAME.json or NAME/2.json, where NAME has letters, digits, '_', '.' and '-'")
            if name in ops.OPERATORS:
                raise Invalid(f"{name} is the name of an operator")
            if (name, version) in found:
                raise Invalid(f"version {version} of {name} is also in {found[name, version].path}")
            found[name, version] = _read(name, version, path, engine)
    return list(found.values())


@contextlib.contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except (Error, OSError) as error:
        raise BadModel(f"cannot serve the model {path}: {error}") from None


def _read(name: str, version: str, path: Path, engine: Engine) -> SavedModel:
    saved = models.parse(_SavedFile, json_codec.loads(path.read_bytes()))
    constants, declared = {}, {}
    for key, tensor in saved.inputs.items():
        if tensor.data is not None or tensor.file is not None:
            constants[key] = _constant(key, tensor, path.parent)
        elif tensor.sizes is None:
            raise Invalid(f"{key} needs a shape, with -1 for each size that may vary")
        else:
            declared[key] = Spec(tensors.checked_dtype(key, tensor.dtype), tensor.sizes)
    document = {"nodes": saved.nodes, "outputs": saved.outputs}
    graph = documents.request_of(document, Reading(GRAPH, False, False), engine.settings).job.graph
    warm_shapes = [_warm_shapes(given, declared) for given in saved.warm]
    model = SavedModel(name, version, path, saved.summary, Job(graph, constants), declared, warm_shapes, {})
    return replace(model, outputs=_outputs_of(model, engine))


def _constant(name: str, tensor: _SavedTensor, folder: Path) -> Inline:
    if tensor.file is None:
        return documents.inline(json_codec.decode_tensor(name, tensor.dtype, tensor.sizes, tensor.data))
    if tensor.model_fields_set != {"file"}:
        raise Invalid(f"{name} comes from a file, so it takes no dtype, shape or data")
    return documents.inline(npy.read((folder / tensor.file).read_bytes(), tensor.file))


def _warm_shapes(given: dict[str, list[int]], declared: dict[str, Spec]) -> dict[str, Shape]:
    if unknown := given.keys() - declared.keys():
        raise Invalid(f"warm names {min(unknown)!r}, which is not an input that requests bring")
    shapes = {}
    for name, spec in declared.items():
        shapes[name] = tuple(given.get(name, [1 if size == ANY_SIZE else size for size in spec.shape]))
        _check_fit(f"in warm, {name}", Spec(spec.dtype, shapes[name]), spec)
    return shapes


def _outputs_of(model: SavedModel, engine: Engine) -> dict[str, Spec]:
    """Plans the graph at each warm shape, which must be valid, and at larger ones, which need not be."""
    seen, by_values = [], False
    for shapes in model.warm_shapes:
        for stretch in (1, *_STRETCHES):
            inputs = _planner_inputs(model, shapes, stretch)
            verdict = verdict_on(model.template, inputs, engine)
            if not verdict.faults:
                seen.append(verdict.outputs)
                by_values |= any(inputs[name].values is not None for name in model.declared)
            elif stretch == 1:
                faults = "; ".join(f"{fault['path']}: {fault['message']}" for fault in worded(verdict.faults[:5]))
                tried = ", ".join(f"{name} as {list(shape)}" for name, shape in shapes.items())
                raise Invalid(f'{faults} (tried with {tried}; "warm" sets other shapes)')
    outputs = {}
    for name, first in seen[0].items():
        each = [set(sizes) for sizes in zip(*(predictions[name].shape for predictions in seen), strict=True)]
        fixed = [sizes.pop() if len(sizes) == 1 and not by_values else None for sizes in each]
        outputs[name] = Spec(first.dtype, tuple(ANY_SIZE if size is None else size for size in fixed))
    return outputs


def _planner_inputs(model: SavedModel, shapes: dict[str, Shape], stretch: int) -> dict[str, Input]:
    """Where planning needs the elements of an input that requests bring, they are ones, as in warming."""
    inputs = dict(model.template.described)
    for name, spec in model.declared.items():
        sizes = zip(shapes[name], spec.shape, strict=True)
        inputs[name] = Input(spec.dtype, tuple(n * stretch if wanted == ANY_SIZE else n for n, wanted in sizes))
    for name in planner.value_inputs(model.template.graph_with(inputs)):
        if isinstance(constant := model.template.inputs.get(name), Inline):
            values = tensors.view(constant.data, *constant.spec).ravel().tolist()
        else:
            values = [1] * math.prod(inputs[name].shape)
        inputs[name] = inputs[name]._replace(values=tuple(values))
    return inputs


@contextlib.asynccontextmanager
async def warm(saved: Sequence[SavedModel], engine: Engine, app: object) -> AsyncIterator[None]:
    """The app's lifespan. Each model runs once for each warm shape, as some drivers compile at the first launch."""
    for model in saved:
        for shapes in model.warm_shapes:
            with contextlib.closing(Visit()) as visit, _blamed_on(model.path):
                await _run_on_ones(model, shapes, engine, visit)
        logs.log.info("The model %s is warm.", model.path)
    yield


async def _run_on_ones(model: SavedModel, shapes: dict[str, Shape], engine: Engine, visit: Visit) -> None:
    inputs = dict(model.template.inputs)
    for name, shape in shapes.items():
        inputs[name] = documents.inline(np.ones(shape, dtypes.NUMPY[model.declared[name].dtype]))
    try:
        await engine.run(Job(model.template.graph, inputs), visit)
    except Invalid as error:
        if error.code != "index_out_of_range":  # The made-up indices were at fault, and the kernels have run.
            raise
