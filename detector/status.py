"""What a running detector is doing, as JSON. The dashboard, the metrics and the CLI all read it."""

from typing import Any

from detector.coordinator import Coordinator
from detector.engines import Engine
from detector.evidence import AuditLog
from detector.pipeline import Pipeline
from detector.tally import ENGINE_COUNTERS, OUTCOMES, PERIOD_SECONDS

MAX_LISTED_PREFIXES = 200
_TOP_RULES = 10


def is_ready(pipeline: Pipeline) -> bool:
    """Tier 3 is not needed: without it, doubt stays private."""
    return all(any(one.is_ready for one in pipeline.pools[tier].replicas) for tier in (1, 2))


def status(
    coordinator: Coordinator, pipeline: Pipeline, rules_error: str | None, audit: AuditLog
) -> dict[str, Any]:
    tally, casework, threshold = coordinator.tally, coordinator.casework, coordinator.threshold
    queue = coordinator.ledger.demand.queue
    backlogs = {1: len(casework.unscanned), 2: len(queue), 3: len(casework.doubts)}
    oversight = coordinator.oversight
    newest = tally.period().number
    return {
        "ready": is_ready(pipeline),
        "mode": coordinator.mode,
        "min_tenants": coordinator.settings.min_tenants,
        "rules": {
            "version": casework.rules,
            "rechecking": casework.is_rechecking,
            "error": rules_error,
            "top_matches": dict(tally.rule_matches.most_common(_TOP_RULES)),
        },
        "outcomes": {outcome: tally.outcomes[outcome] for outcome in OUTCOMES},
        "tiers": [
            {
                "tier": tier,
                "verdicts": tally.verdicts[tier],
                "backlog": backlogs[tier],
                "batch_seconds": tally.batch_seconds[tier].summary(),
                "restarts": pool.num_restarts,
                "last_error": pool.last_error,
                "replicas": pool.describe(),
            }
            for tier, pool in pipeline.pools.items()
        ],
        "threshold": {
            "low": threshold.low,
            "relaxed": threshold.relaxed,
            "strictest": threshold.strictest,
        },
        "open_inquiries": sum(
            len(run.called) for run in coordinator.ledger.tree.root.children.values()
        ),
        "promoted_blocks": len(coordinator.ledger.tree.promoted),
        "promotion_seconds": tally.promotion_seconds.summary(),
        "demotions": dict(tally.demotions),
        "served": {name: tally.served[name] for name in ENGINE_COUNTERS},
        "held_bytes": casework.holdings.num_bytes,
        "max_held_bytes": coordinator.settings.max_held_bytes,
        "suspended": sorted(oversight.safeguard.suspended),
        "probing": {
            "share": oversight.probing_share,
            "tipping_point": coordinator.settings.payoffs.tipping_point,
            "is_past": oversight.is_past_tipping_point,
        },
        "audit": {
            "enabled": coordinator.settings.audit.folder is not None,
            "head": audit.head,
            "is_failing": audit.is_failing,
        },
        "events": dict(tally.events),
        "engines": [_engine(coordinator, one) for one in coordinator.engines.by_boot.values()],
        "history": [
            {
                "seconds_ago": (newest - period.number) * PERIOD_SECONDS,
                "outcomes": dict(+period.outcomes),
                "served": dict(+period.tokens),
                "low": period.low,
            }
            for period in tally.periods
        ],
    }


def prefixes(coordinator: Coordinator) -> list[dict[str, Any]]:
    """The promoted runs that most tenants have sent."""
    runs = sorted(coordinator.ledger.tree.promoted_runs(), key=lambda run: -len(run.holders))
    return [
        {
            "prefix": coordinator.prefix_id(run.digests[-1]),
            "first_block": run.start,
            "blocks": len(run.digests),
            "tenants": len(run.holders),
            "votes": len(run.votes),
        }
        for run in runs[:MAX_LISTED_PREFIXES]
    ]


def _engine(coordinator: Coordinator, engine: Engine) -> dict[str, Any]:
    hello, silent_seconds = engine.hello, coordinator.clock() - engine.heard_at
    is_known = coordinator.engines.vocabulary_of(engine) is not None
    return {
        "name": hello.name,
        "model": hello.model.name,
        "block_size": hello.model.block_size,
        "connected": is_known and silent_seconds < coordinator.settings.lease_seconds,
        "silent_seconds": silent_seconds,
        "load": hello.load,
        "counters": hello.counters,
    }
