"""The protocol's JSON. Fields that it does not define are ignored, as other servers' clients add their own."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from farop.protocol import dtypes

DATATYPES = {dtype: dtype.replace("bfloat", "BF").replace("float", "FP").upper() for dtype in dtypes.ALL}
"""The protocol's name for each dtype."""


class _Extensible(BaseModel):
    model_config = ConfigDict(extra="allow")


class InputParameters(_Extensible):
    binary_data_size: Annotated[int, Field(ge=0)] | None = None


class OutputParameters(_Extensible):
    binary_data: bool | None = None


class RequestParameters(_Extensible):
    """Also the operator's parameters, with lists as JSON text."""

    binary_data_output: bool = False


class InferInput(BaseModel):
    name: str
    shape: list[int]
    datatype: str = Field(examples=list(DATATYPES.values()))
    parameters: InputParameters | None = None
    data: Any = Field(None, description="Flat in C order, or nested. Left out if the tensor follows the JSON.")


class RequestedOutput(BaseModel):
    name: str
    parameters: OutputParameters | None = None


class InferRequest(BaseModel):
    id: str | None = None
    parameters: RequestParameters | None = None
    inputs: list[InferInput]
    outputs: list[RequestedOutput] | None = None


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class InferOutput(TensorMetadata):
    parameters: InputParameters | None = None
    data: list[Any] | None = None


class InferAnswer(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[InferOutput]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    properties: dict[str, str]


class ModelReady(BaseModel):
    name: str
    ready: bool


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]
