"""A request's life, apart from HTTP: plan, admit, upload, launch, download."""

from farop_service.engine.engine import Engine
from farop_service.engine.jobs import (
    Described,
    Given,
    Inline,
    Job,
    Kept,
    Output,
    Payload,
    Resident,
    Returned,
    Shared,
    Streamed,
    Written,
)
from farop_service.engine.visit import Disconnected, Visit

__all__ = [
    "Described",
    "Disconnected",
    "Engine",
    "Given",
    "Inline",
    "Job",
    "Kept",
    "Output",
    "Payload",
    "Resident",
    "Returned",
    "Shared",
    "Streamed",
    "Visit",
    "Written",
]
