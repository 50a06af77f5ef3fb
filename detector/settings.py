"""The `detector` section of the settings file."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from configs.section import Secret, Section
from detector.evidence import AuditSettings
from scheduler.settings import SchedulerSettings
from serving_hooks.link_security import check_address, is_loopback

ADMIN = "admin"
"""The name of whoever holds `admin.token`."""
MAX_REPLICAS = 256
_HOLDER = re.compile(r"\w[\w.@ -]{0,63}")

ReplicaCount = Annotated[int, Field(ge=1, le=MAX_REPLICAS)]


class AdminSettings(Section):
    host: str = "127.0.0.1"
    """Where the admin API, the dashboard and the metrics listen."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8081
    """0 takes any free port."""
    token: Secret | None = None
    """Required beyond loopback. Without it, one is made and kept in `state_dir`."""
    named_tokens: dict[str, Secret] = Field(default_factory=dict)
    """More admin tokens, each under its holder's name, which the audit log records."""
    read_token: Secret | None = None
    """For Prometheus and for viewers of the dashboard. It can change nothing."""

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if self.token is None and not is_loopback(self.host):
            raise ValueError("`token` is required when `host` is not a loopback address")
        return self

    @model_validator(mode="after")
    def _tells_holders_apart(self) -> Self:
        if ADMIN in self.named_tokens or not all(map(_HOLDER.fullmatch, self.named_tokens)):
            raise ValueError(
                "a name in `named_tokens` has up to 64 letters, digits, spaces and `.@_-`,"
                f" and is not `{ADMIN}`, which stands for `token`"
            )
        others = {self.token, self.read_token}
        if len(set(self.named_tokens.values()) - others) < len(self.named_tokens):
            raise ValueError("each of `named_tokens` must differ from every other token")
        return self


class RaySettings(Section):
    address: str | None = None
    """`auto`, or the head of a cluster with a node on this machine. Else a private Ray starts."""
    tier1_replicas: ReplicaCount = 1
    """How many Tier 1 actors to start with."""
    tier2_replicas: ReplicaCount = 1
    """How many Tier 2 actors to start with."""
    tier3_replicas: ReplicaCount = 1
    """How many Tier 3 actors to start with."""
    tier2_cpus: Annotated[float, Field(ge=0)] = 0
    """The CPUs that each Tier 2 replica reserves. Set it on a cluster that autoscales."""
    tier2_gpus: Annotated[float, Field(ge=0, le=1)] = 0
    """The fraction of a GPU that each Tier 2 replica reserves."""
    tier2_max_replicas: ReplicaCount | None = None
    """Runs Tier 2 on Ray Serve, which scales it between `tier2_replicas` and this."""

    @model_validator(mode="after")
    def _can_autoscale(self) -> Self:
        if self.tier2_max_replicas and not self.address:
            # Each of Serve's replicas listens on all interfaces.
            raise ValueError("`tier2_max_replicas` needs a cluster: set `address`")
        if self.tier2_max_replicas and self.tier2_max_replicas < self.tier2_replicas:
            raise ValueError("`tier2_max_replicas` must not be under `tier2_replicas`")
        return self


class DetectorSettings(SchedulerSettings):
    listen: str = "tcp://127.0.0.1:5570"
    """The ZeroMQ address that engines connect to."""
    link_secret: Secret | None = None
    """Turns CURVE on. Required unless `listen` is IPC or loopback."""
    audit: AuditSettings = AuditSettings()
    admin: AdminSettings = AdminSettings()
    ray: RaySettings = RaySettings()

    @model_validator(mode="after")
    def _link_is_safe(self) -> Self:
        check_address(self.listen, has_key=self.link_secret is not None)
        return self

    def for_workers(self) -> SchedulerSettings:
        """Without the link's secret and the admin token, which no worker needs."""
        fields = {name: getattr(self, name) for name in SchedulerSettings.model_fields}
        return SchedulerSettings.model_construct(**fields)
