"""The `detector` section of the settings file."""

from typing import Annotated, Self

from pydantic import BeforeValidator, ByteSize, Field, model_validator

from configs.section import Secret, Section
from detector.evidence import AuditSettings
from scheduler.settings import SafeguardSettings, ThresholdSettings
from scheduler.tipping_point import Payoffs
from serving_hooks.link_security import check_address, is_loopback
from serving_hooks.wire import Mode
from tiers.settings import TierSettings

MAX_REPLICAS = 256

ReplicaCount = Annotated[int, Field(ge=1, le=MAX_REPLICAS)]
ModeName = Annotated[Mode, BeforeValidator(lambda name: str(name).lower())]


class AdminSettings(Section):
    host: str = "127.0.0.1"
    """Where the admin API, the dashboard and the metrics listen."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8081
    """0 takes any free port."""
    token: Secret | None = None
    """Required beyond loopback. Without it, a random one is made at each start."""
    read_token: Secret | None = None
    """For Prometheus and for viewers of the dashboard. It can change nothing."""

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if self.token is None and not is_loopback(self.host):
            raise ValueError("`token` is required when `host` is not a loopback address")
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


class DetectorSettings(TierSettings):
    listen: str = "tcp://127.0.0.1:5570"
    """The ZeroMQ address that engines connect to."""
    link_secret: Secret | None = None
    """Turns CURVE on. Required unless `listen` is IPC or loopback."""
    mode: ModeName = Mode.LIVE
    """`live`, `shadow` or `off`."""
    min_tenants: Annotated[int, Field(ge=1, le=64)] = 3
    """How many other accounts must have sent a prefix, and had it cleared, before one borrows."""
    lease_seconds: Annotated[float, Field(gt=0, le=3600)] = 10
    """How long an engine goes on lending without word from the detector."""
    guard_chars: Annotated[int, Field(ge=0, le=4096)] = 32
    """Sharing stops at least this far before the sentence in which a private span starts."""
    guard_sentence_chars: Annotated[int, Field(ge=0, le=4096)] = 320
    """A longer sentence counts as several. With 0, the guard is counted from the span itself."""
    hold_seconds: Annotated[float, Field(gt=0, le=86400)] = 900
    """How long a prompt is kept in memory. Its votes last as long."""
    max_held_bytes: Annotated[ByteSize, Field(ge=2**20)] = ByteSize(256 * 2**20)
    """The memory for held prompts, such as `256MiB`."""
    second_looks_per_minute: Annotated[float, Field(ge=0, le=1e6)] = 0
    """The audit budget: how many promoted prompts are judged again at the strictest threshold."""
    isolate_past_tipping_point: bool = False
    """Whether all sharing stops while the share of probing tenants is past the tipping point."""
    payoffs: Payoffs = Payoffs()
    audit: AuditSettings = AuditSettings()
    admin: AdminSettings = AdminSettings()
    ray: RaySettings = RaySettings()
    threshold: ThresholdSettings = ThresholdSettings()
    safeguard: SafeguardSettings = SafeguardSettings()

    @model_validator(mode="after")
    def _link_is_safe(self) -> Self:
        check_address(self.listen, has_key=self.link_secret is not None)
        return self

    def for_workers(self) -> TierSettings:
        """Without the link's secret and the admin token, which no worker needs."""
        return TierSettings(tier1=self.tier1, tier2=self.tier2, tier3=self.tier3)
