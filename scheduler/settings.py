"""The settings of the scheduler's decisions."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, Field, model_validator

from configs.section import Section
from scheduler.payoffs import Payoffs
from serving_hooks.wire import Mode
from tiers.settings import TierSettings

Seconds = Annotated[float, Field(gt=0, le=1e9)]
Share = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]
ModeName = Annotated[Mode, BeforeValidator(lambda name: str(name).lower())]


class ThresholdSettings(Section):
    strictest: Share = 0.25
    """Under full pressure, and for a second look, Tier 2's `low` is multiplied by this."""
    backlog_prompts: Count = 100
    """With this many prompts waiting, a tenant adds all the pressure that it can."""
    engine_load: Share = 1
    """Engines add pressure when their mean load is above this. Under 1, any tenant can add it."""
    calm_seconds: Seconds = 30
    """How long the pressure must stay lower before the threshold follows it back."""


class SafeguardSettings(Section):
    enabled: bool = True
    """Whether patterns of borrowing demote prefixes and suspend tenants."""
    window_seconds: Seconds = 10
    """A prefix's RDR, its distinct borrowers over its borrowed hits, is taken for each window."""
    low_rdr: Share = 0.05
    """At or under this, a prefix is being hammered, if one voter's repeated guess is the cause."""
    high_rdr: Share = 0.8
    """At or over this, a prefix's borrowers each came about once."""
    windows: Count = 3
    """How many windows in a row make hammering, and how many make a one-tenant history."""
    newcomers: Count = 3
    """How many new borrowers in one window count as sudden."""
    broad_tenants: Count = 4
    """A prefix that this many other tenants sent is never demoted because of one."""
    cooldown_seconds: Seconds = 300
    """How long the safeguard's demotions and suspensions last."""


class SchedulerSettings(TierSettings):
    mode: ModeName = Mode.LIVE
    """`live`, `shadow` or `off`."""
    min_tenants: Annotated[int, Field(ge=1, le=64)] = 3
    """How many accounts must have sent a prefix, and had it cleared, before it is promoted."""
    lease_seconds: Annotated[float, Field(gt=0, le=3600)] = 10
    """How long an engine goes on lending without word from the detector."""
    guard_chars: Annotated[int, Field(ge=0, le=4096)] = 32
    """Sharing stops at least this far before the sentence in which a private span starts."""
    guard_sentence_chars: Annotated[int, Field(ge=0, le=4096)] = 320
    """A longer sentence counts as several. With 0, the guard is counted from the span itself."""
    hold_seconds: Annotated[float, Field(gt=0, le=86400)] = 900
    """How long a voter's prompt is kept in memory after its last turn."""
    vote_seconds: Seconds = 86400
    """How long a vote lasts after its last use. It is a keyed hash, and outlasts restarts."""
    max_held_bytes: Annotated[ByteSize, Field(ge=2**20)] = ByteSize(256 * 2**20)
    """The memory for held prompts, such as `256MiB`, and as much for votes."""
    second_looks_per_minute: Annotated[float, Field(ge=0, le=1e6)] = 0
    """The audit budget: how many promoted prompts are judged again at the strictest threshold."""
    isolate_past_tipping_point: bool = False
    """Whether all sharing stops while the share of probing tenants is past the tipping point."""
    payoffs: Payoffs = Payoffs()
    threshold: ThresholdSettings = ThresholdSettings()
    safeguard: SafeguardSettings = SafeguardSettings()

    @model_validator(mode="before")
    @classmethod
    def _without_seeds(cls, given: Any) -> Any:
        """Version 1 of the settings file may hold `seeds`, which no longer sets anything."""
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if key != "seeds"}
        return given

    @property
    def strictest_low(self) -> float:
        return self.tier2.low * self.threshold.strictest
