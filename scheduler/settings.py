"""The settings of the scheduler's decisions."""

from typing import Annotated

from pydantic import Field

from configs.section import Section

Seconds = Annotated[float, Field(gt=0, le=1e9)]
Share = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]


class ThresholdSettings(Section):
    strictest: Share = 0.25
    """Under full pressure, and for a second look, Tier 2's `low` is multiplied by this."""
    backlog_prompts: Count = 100
    """With this many prompts waiting, a tenant adds all the pressure that it can."""
    engine_load: Share = 0.8
    """Engines add pressure when their mean load is above this."""
    calm_seconds: Seconds = 30
    """How long the pressure must stay lower before the threshold follows it back."""


class SafeguardSettings(Section):
    enabled: bool = True
    """Whether patterns of borrowing demote prefixes and suspend tenants."""
    window_seconds: Seconds = 10
    """RDR, distinct borrowers over borrowed hits, is taken for each window of this length."""
    low_rdr: Share = 0.05
    """At or under this, a prefix is being hammered, if one tenant makes most of the hits."""
    high_rdr: Share = 0.8
    """At or over this, a prefix's borrowers each came about once."""
    windows: Count = 3
    """How many windows in a row make hammering, and how many make a one-tenant history."""
    newcomers: Count = 3
    """How many new borrowers in one window count as sudden."""
    broad_tenants: Count = 4
    """A prefix that this many other tenants sent is never demoted because of one."""
    cooldown_seconds: Seconds = 300
    """How long a demoted prefix rests, and a suspended tenant goes without borrowing."""
