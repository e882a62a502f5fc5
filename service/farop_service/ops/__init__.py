"""The operators. Every module of this package that has a list `OPERATORS` adds to the catalogue."""

import importlib
import pkgutil
from typing import Any

from farop_service.ops.base import Operand, Operator

_modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
_found: list[Operator[Any]] = [op for module in _modules for op in getattr(module, "OPERATORS", ())]

OPERATORS: dict[str, Operator[Any]] = {op.name: op for op in sorted(_found, key=lambda op: op.name)}

__all__ = ["OPERATORS", "Operand", "Operator"]
