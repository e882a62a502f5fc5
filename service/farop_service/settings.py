"""Every setting of the server. Each is a flag, `--max-body`, and a variable, `FAROP_MAX_BODY`."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ByteSize,
    DirectoryPath,
    Field,
    FilePath,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import NoDecode

from farop.protocol.errors import TooLarge
from farop_service.planner.graph import PlanLimits
from farop_service.runtime import RuntimeOptions


def _split_at_commas(given: Any) -> Any:
    texts = [given] if isinstance(given, str) else given
    if not all(isinstance(text, str) for text in texts):
        return given
    return [part.strip() for text in texts for part in text.split(",")]


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Bytes = Annotated[ByteSize, Field(gt=0)]


class Settings(RuntimeOptions):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8000, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    uds: Path | None = None
    """Listen on this Unix socket, with shared memory; and on TCP only if --port is given too."""
    ssl_certfile: FilePath | None = None
    """Serve HTTPS with this PEM certificate chain."""
    ssl_keyfile: FilePath | None = None
    """The certificate's private key, if it is in a file of its own."""
    models: DirectoryPath | None = None
    """A folder of graphs, as NAME.json or NAME/VERSION.json, to serve as models under /v2."""

    token: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split_at_commas)] = Field([])
    """A bearer token to require. Repeat it, or use commas, for several: each has its own tensors and quota."""
    no_auth: bool = False
    """Serve an address other than loopback with no token, instead of making one up."""
    allowed_hosts: Annotated[list[str], NoDecode, BeforeValidator(_split_at_commas)] = Field([])
    """Names besides localhost that a server with no token answers to, such as its proxy's."""

    quota: Bytes | None = None
    """Bytes of resident tensors for each token. By default an equal share of --max-memory."""
    max_tensors: PositiveInt = 1_000_000
    """Resident tensors for each token."""
    max_body: Bytes = ByteSize(4 << 30)
    """The size of a binary or .npy body."""
    max_json: Bytes = ByteSize(64 << 20)
    """The size of a JSON body, or of the JSON at the start of a binary one."""
    max_nesting: PositiveInt = 16
    """The depth of lists and objects in a parameter."""
    max_nodes: PositiveInt = PlanLimits.max_nodes
    """Nodes in a graph. It may have four times as many inputs, and as many outputs."""
    max_work: PositiveInt | None = None
    """Scalar operations in a request, roughly. By default 2^44 on a GPU and 2^40 on a CPU."""
    max_inflight: Bytes | None = None
    """Device bytes that requests in progress hold together; others wait. By default --max-memory."""
    max_buffered: Bytes = ByteSize(2 << 30)
    """Host bytes for the bodies that must be read whole, such as JSON; others wait."""
    max_queue: PositiveInt = 256
    """Requests in progress or waiting; more get 503."""
    max_plans: PositiveInt = 4096
    """Plans kept in memory. That of a large graph counts as several."""
    max_regions: PositiveInt = 256
    """Regions of shared memory mapped at once."""
    stall_timeout: Seconds = 60
    """Seconds for which an upload, a reader or a wait for memory may make no progress."""
    kernel_timeout: Seconds = 600
    """Seconds on the device for one request, after which /healthz fails."""
    keep_alive: PositiveInt = 75
    """Seconds for which an idle connection stays open."""
    drain_timeout: PositiveInt = 25
    """Seconds that requests in progress get to finish after SIGTERM."""

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """info logs every request; warning, only those that the server failed or had no room for."""
    exit_with_stdin: bool = False
    """Stop when standard input closes, so that a parent process leaves no orphan."""

    @field_validator("token")
    @classmethod
    def _fit_for_a_header(cls, tokens: list[SecretStr]) -> list[SecretStr]:
        for token in map(SecretStr.get_secret_value, tokens):
            if not (token and token.isascii() and token.isprintable() and " " not in token):
                raise ValueError("a token is one or more ASCII characters, with no spaces")
        return list(dict.fromkeys(tokens))

    @field_validator("ssl_certfile")
    @classmethod
    def _not_on_a_unix_socket(cls, certfile: Path | None, given: ValidationInfo) -> Path | None:
        if certfile and given.data.get("uds"):
            raise ValueError("cannot be combined with --uds")
        return certfile

    @field_validator("ssl_keyfile")
    @classmethod
    def _has_a_certificate(cls, keyfile: Path | None, given: ValidationInfo) -> Path | None:
        if keyfile and not given.data.get("ssl_certfile"):
            raise ValueError("needs --ssl-certfile")
        return keyfile

    @property
    def on_tcp(self) -> bool:
        return self.uds is None or "port" in self.model_fields_set

    @property
    def local_only(self) -> bool:
        return not self.on_tcp or is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def over_limit(problem: str, name: str, limit: int, advice: str = "") -> TooLarge:
    """The refusal of a request that is over the setting `name`."""
    return TooLarge(f"{problem}, over the limit of {int(limit)} ({flag(name)}){advice}", name)
