"""A running detector's parts, as the admin API and the status see them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from detector.cluster import RayWatch
from detector.declaring import RequestApi
from detector.evidence import AuditLog
from detector.reloader import Reloader
from detector.settings import DetectorSettings
from detector.store import SqliteStore
from scheduler.core import Core
from scheduler.scheduler import Scheduler
from serving_hooks.scope import Scope
from serving_hooks.templates import Template
from tiers.rules.rule_set import RuleSet

if TYPE_CHECKING:
    from detector.pipeline import Pipeline

Tokenize = Callable[[str, str], list[int]]
"""From a model's name and a request's text. It may block. Raises `ValueError` with the cause."""


class TenantDirectory(Protocol):
    """What the gateway's settings say of tenants. The detector itself knows only pseudonyms."""

    def scope_of(self, name: str) -> Scope:
        """Raises `ValueError` with the cause."""

    def names(self) -> dict[str, str]:
        """By account. It lacks the tenants that only a token or a proxy names."""

    def advice(self, num_seen_voters: int | None) -> str | None:
        """What to do, if too few accounts vote for anything to be promoted."""


@dataclass(frozen=True)
class Parts:
    settings: DetectorSettings
    scheduler: Scheduler
    pipeline: "Pipeline"
    rules: Reloader[RuleSet]
    declared: Reloader[list[Template]]
    audit: AuditLog
    store: SqliteStore
    ray: RayWatch
    tenants: TenantDirectory
    tokenize: Tokenize
    requests: RequestApi

    @property
    def core(self) -> Core:
        return self.scheduler.core
