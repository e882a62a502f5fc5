"""The settings of a cluster: those of a server, which hold for each replica, and a few more."""

from pathlib import Path

from pydantic import Field, PositiveInt, ValidationInfo, field_validator

from farop_service.settings import Seconds, Settings


class ClusterSettings(Settings):
    replicas: PositiveInt | None = None
    """The number of replicas, each with one device. By default one for each GPU, or one on the CPU."""
    max_replicas: PositiveInt | None = None
    """Let the number of replicas follow the load, from --replicas (by default 1) up to this."""
    target_load: float = Field(0.8, gt=0, allow_inf_nan=False)
    """With --max-replicas: the mean number of requests in progress to aim for on each replica."""
    scale_up_after: Seconds = 30
    """With --max-replicas: seconds of too much load before replicas are added."""
    scale_down_after: Seconds = 600
    """With --max-replicas: seconds of too little load before replicas are retired."""
    ray_address: str | None = None
    """Join the Ray cluster at this host:port, or `auto`, instead of starting one on this machine."""
    no_direct: bool = False
    """Keep clients from going straight to a replica, so that every request passes the cluster's address."""

    @field_validator("max_replicas")
    @classmethod
    def _no_fewer(cls, most: int | None, info: ValidationInfo) -> int | None:
        if most is not None and most < (least := info.data.get("replicas") or 1):
            raise ValueError(f"it must be at least --replicas, {least}")
        return most

    @field_validator("uds")
    @classmethod
    def _tcp_only(cls, path: Path | None) -> Path | None:
        if path is not None:
            raise ValueError("a cluster listens on TCP only")
        return path

    @property
    def offers_direct(self) -> bool:
        """The replicas' own ports have no TLS, as no certificate names them."""
        return not (self.no_direct or self.ssl_certfile)


def url_of(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
