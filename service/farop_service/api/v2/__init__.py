"""The Open Inference Protocol (KServe V2) over HTTP. A request becomes the same Job as its /v1 twin."""

from farop_service.api.v2.routes import add_to
from farop_service.api.v2.saved import BadModel, load, warm

__all__ = ["BadModel", "add_to", "load", "warm"]
