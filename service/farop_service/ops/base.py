"""What it takes to be an operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from farop.protocol import dtypes as dtype_names
from farop_service.codegen.expr import Expr
from farop_service.codegen.position import Position
from farop_service.codegen.region import Region
from farop_service.codegen.scalar import Reader, Scalar
from farop_service.plan import Shape, Spec, Target


class Params(BaseModel):
    """An operator's parameters, in the order that Python callers may give them by position."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


def _known_dtype(spelling: str) -> str:
    if (name := dtype_names.canonical(spelling)) is None:
        raise ValueError(f"not a dtype; use one of {', '.join(dtype_names.ALL)}")
    return name


def as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _not_a_flag(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("should be an integer")
    return given


NotAFlag = BeforeValidator(_not_a_flag)
AnyCase = BeforeValidator(lambda given: given.strip().lower() if isinstance(given, str) else given)
"""For a Literal of lower-case words: `Annotated[Literal["a", "b"], AnyCase]`."""
DType = Annotated[str, AfterValidator(_known_dtype), Field(json_schema_extra={"examples": list(dtype_names.ALL)})]
Integer = Annotated[int, Field(ge=-(2**63), lt=2**63), NotAFlag]
Count = Annotated[int, Field(ge=0, lt=2**63), NotAFlag]
Positive = Annotated[int, Field(ge=1, lt=2**31), NotAFlag]
PerAxis = Field(max_length=dtype_names.MAX_RANK)
Integers = Annotated[tuple[Integer, ...], PerAxis, BeforeValidator(as_list, Integer | list[Integer])]
"""One integer for each axis. A lone integer stands for a list of one."""
Sizes = Annotated[tuple[Count, ...], PerAxis, BeforeValidator(as_list, Count | list[Count])]


class Operand(NamedTuple):
    name: str
    optional: bool = False
    number: bool = False
    """A bare number will do."""
    variadic: bool = False
    """Given as `x0`, `x1` and so on."""
    dtypes: Sequence[str] | None = None
    """What it accepts, if it does not share the operator's dtype."""
    read_by_planner: bool = False
    """Its elements decide the output's shape, and arrive in `Call.values`."""

    def describe(self) -> dict[str, Any]:
        shown = {field: getattr(self, field) for field in ("name", "optional", "number", "variadic")}
        return shown | ({"dtypes": list(self.dtypes)} if self.dtypes else {})


class Access(NamedTuple):
    """How an operator reads one operand, which decides what may be fused into those reads."""

    in_step: bool = False
    """Each output element reads just the element at its own flat position."""
    copies: int = 1
    """How many reads appear in the code for one output element."""
    rereads: bool = False
    """Elements are read many times over, so only free producers are worth fusing."""
    partial: bool = False
    """Some elements may never be read, so a producer's index check cannot ride along."""
    buffer: bool = False
    """It must be in memory, for `Region.operand`."""


class IndexRule(NamedTuple):
    """The tensor `operand` holds indices along `axes` of sizes `sizes`, and one out of range fails the request."""

    operand: str
    axes: tuple[int, ...]
    sizes: Shape


class Invalid(Exception):
    """Stops inference. `path` is like `params.axis` or `inputs.x`; the message gives the rule and the value."""

    def __init__(self, path: str, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.message = message
        self.code = code or ("invalid_param" if path.startswith("params") else "invalid_shape")


class Undetermined(Exception):
    """Sizes depend on values that validate was not given. `possible` says whether some values give a shape."""

    def __init__(self, dtype: str, shape: tuple[int | None, ...], possible: Callable[[Shape], bool]) -> None:
        super().__init__()
        self.dtype = dtype
        self.shape = shape
        self.possible = possible


P = TypeVar("P", bound=Params)


@dataclass
class Call(Generic[P]):
    """One use of an operator."""

    params: P
    inputs: Mapping[str, Spec]
    """The operands that were given. A bare number has rank 0."""
    dtype: str
    """The one that the operands share."""
    target: Target
    numbers: Mapping[str, bool | int | float] = field(default_factory=dict)
    values: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    faults: list[Invalid] = field(default_factory=list)
    output: Spec = field(default=Spec("bool", ()))
    """Set once inference has passed."""

    def require(self, holds: object, path: str, message: str, code: str | None = None) -> None:
        """Notes a fault and goes on, so that one verdict can report several."""
        if not holds:
            self.faults.append(Invalid(path, message, code))


class Operator(Generic[P]):
    """Routes, OpenAPI, the catalogue, the client's stub and the reference page all come from this.

    An inline operator defines `element`, and fuses into whatever reads it. Any other defines `lower`.
    """

    name: str
    doc: str
    """Markdown. The first line is the summary."""
    inputs: tuple[Operand, ...] = (Operand("x"),)
    params: type[P]
    dtypes: Sequence[str] = dtype_names.ALL
    example: Mapping[str, Any]
    free: ClassVar[bool] = False
    """Computing an element again costs no more than loading it."""

    @property
    def summary(self) -> str:
        return self.doc.partition("\n")[0]

    def describe(self) -> dict[str, Any]:
        schema = self.params.model_json_schema()
        return {
            "name": self.name,
            "summary": self.summary,
            "doc": self.doc,
            "inputs": [operand.describe() for operand in self.inputs],
            "dtypes": list(self.dtypes),
            "params": schema["properties"],
            "required": schema.get("required", []),
            "example": self.example,
        }

    def infer(self, call: Call[P]) -> Spec:
        """The output. Operand names, dtypes and parameter types have been checked."""
        raise NotImplementedError

    def access(self, call: Call[P], operand: str) -> Access:
        return Access()

    def work(self, call: Call[P]) -> int:
        """Roughly the number of scalar operations in the launches of `lower`."""
        return call.output.size

    def index_rule(self, call: Call[P]) -> IndexRule | None:
        return None

    def updated_operand(self, call: Call[P]) -> str | None:
        """The resident operand that this call updates in place."""
        return None

    def is_inline(self, call: Call[P]) -> bool:
        return type(self).element is not Operator.element

    def element(self, call: Call[P], position: Position, record: Expr | None) -> Reader[Scalar]:
        """The output's element at `position`. With an index rule, `record` is where to report a bad index."""
        raise NotImplementedError

    def lower(self, call: Call[P], region: Region) -> None:
        """Adds the launches. Operands may be empty; the output may be only if there is an index rule."""
        raise NotImplementedError


def example(params: Mapping[str, Any] | None = None, **inputs: Any) -> dict[str, Any]:
    """A request body. Each input is nested float32 data, or a pair of a dtype and data."""
    typed = {name: given if isinstance(given, tuple) else ("float32", given) for name, given in inputs.items()}
    return {"inputs": {name: {"dtype": t, "data": data} for name, (t, data) in typed.items()}, "params": params or {}}
