"""What a running detector is doing, as JSON. The dashboard, the metrics and the CLI all read it."""

from collections.abc import Callable
from typing import Any

from detector.parts import Parts
from scheduler.demotions import Demotion
from scheduler.engines import Engine
from scheduler.stats import ENGINE_COUNTERS, OUTCOMES, PERIOD_SECONDS, RESULTS, TIER_COUNTERS
from serving_hooks.blocks import BYTES_PER_TOKEN

_TOP_RULES = 10

Report = dict[str, Any]


def is_ready(parts: Parts) -> bool:
    """Tier 3 is not needed: without it, doubt stays private."""
    pools = (parts.pipeline.pools[tier] for tier in (1, 2))
    return parts.ray.is_alive and all(any(one.is_ready for one in p.replicas) for p in pools)


def status(parts: Parts) -> Report:
    settings, scheduler = parts.settings, parts.scheduler
    stats, dispatcher, threshold = (
        scheduler.stats,
        scheduler.dispatcher,
        scheduler.monitor.threshold,
    )
    newest = stats.period().number
    return {
        "ready": is_ready(parts),
        "mode": scheduler.mode,
        "min_tenants": settings.min_tenants,
        "voters": {
            "seen": scheduler.held.num_accounts,
            "advice": parts.tenants.advice(scheduler.held.num_accounts),
        },
        "state_error": parts.store.error,
        "rules": {
            "version": dispatcher.rules,
            "rechecking": dispatcher.is_rechecking,
            "error": parts.rules.error,
            "top_matches": dict(stats.rule_matches.most_common(_TOP_RULES)),
        },
        "declared_error": parts.declared.error,
        "outcomes": {outcome: stats.outcomes[outcome] for outcome in OUTCOMES},
        "results": {result: stats.results[result] for result in RESULTS},
        "tiers": [
            {
                "tier": tier,
                **{name: stats.tiers[tier][name] for name in TIER_COUNTERS},
                "backlog": len(dispatcher.queues[tier]),
                "batch_seconds": stats.batch_seconds[tier].summary(),
                "is_scalable": pool.is_scalable and bool(pool.replicas),
                "restarts": pool.num_restarts,
                "last_error": pool.last_error,
                "replicas": pool.describe(),
            }
            for tier, pool in parts.pipeline.pools.items()
        ],
        "threshold": {
            "low": threshold.low,
            "relaxed": threshold.relaxed,
            "strictest": threshold.strictest,
        },
        "open_inquiries": dispatcher.num_open,
        "promoted_blocks": len(scheduler.tree.promoted),
        "promotion_seconds": stats.promotion_seconds.summary(),
        "demotions": dict(+stats.demotions),
        "standing_demotions": len(scheduler.demotions.by_id),
        "served": {name: stats.served[name] for name in ENGINE_COUNTERS},
        "held_bytes": scheduler.held.num_bytes,
        "max_held_bytes": settings.max_held_bytes,
        "suspended": sorted(scheduler.monitor.safeguard.suspended),
        "probing": {
            "share": scheduler.monitor.probing_share,
            "tipping_point": settings.payoffs.tipping_point,
            "is_past": scheduler.monitor.is_past_tipping_point,
        },
        "audit": {
            "enabled": settings.audit.folder is not None,
            "head": parts.audit.head,
            "is_failing": parts.audit.is_failing,
        },
        "events": dict(+stats.events),
        "engines": [_engine(parts, engine) for engine in scheduler.engines],
        "history": [
            {
                "seconds_ago": (newest - period.number) * PERIOD_SECONDS,
                "outcomes": dict(+period.outcomes),
                "results": dict(+period.results),
                "tiers": [{"tier": tier, **work} for tier, work in period.tiers.items()],
                "served": dict(+period.served),
                "low": period.low,
            }
            for period in stats.periods
        ],
    }


def demotions(parts: Parts) -> Report:
    oldest_first = sorted(parts.scheduler.demotions.by_id.values(), key=lambda d: d.created_at)
    return {"demotions": [describe_demotion(parts, demotion) for demotion in oldest_first]}


def describe_demotion(parts: Parts, demotion: Demotion) -> Report:
    is_tenant = demotion.kind == "tenant"
    return {
        "id": demotion.id,
        "kind": demotion.kind,
        "subject": (is_tenant and parts.tenants.names().get(demotion.subject)) or demotion.subject,
        "name": parts.scheduler.prefixes.given_name(demotion.subject),
        "reason": demotion.reason,
        "openings": len(demotion.marks),
        "created_at": demotion.created_at,
        "until": demotion.until,
    }


def declared(parts: Parts) -> Report:
    """`engines` counts those that have it, and `tokens` is its length on the first of them."""
    declarations = parts.scheduler.declarations
    sources = dict.fromkeys((one.name for one in declarations.from_file), "file")
    sources |= dict.fromkeys(declarations.added, "command")
    lengths: dict[str, list[int]] = {name: [] for name in sources}
    for engine in parts.scheduler.engines:
        rendered = engine.rendered.prefixes if engine.rendered else ()
        for name, tokens in {prefix.name: prefix.tokens for prefix in rendered}.items():
            lengths.setdefault(name, []).append(len(tokens) // BYTES_PER_TOKEN)
    return {
        "declared": [
            {
                "name": name,
                "source": sources.get(name, "engine"),
                "engines": len(tokens),
                "tokens": next(iter(tokens), None),
            }
            for name, tokens in lengths.items()
        ]
    }


def usage(parts: Parts) -> Report:
    names = parts.tenants.names()
    return {
        "usage": [row | {"tenant": names.get(str(row["account"]))} for row in parts.store.usage()]
    }


def _engine(parts: Parts, engine: Engine) -> Report:
    scheduler, hello = parts.scheduler, engine.hello
    silent_seconds = scheduler.clock() - engine.heard_at
    is_heard = silent_seconds < parts.settings.lease_seconds
    return {
        "name": hello.name,
        "model": hello.model.name,
        "block_size": hello.model.block_size,
        "connected": is_heard and not scheduler.engines.lacks_vocabulary(engine),
        "isolated_because": hello.isolated_because or None,
        "has_declared": scheduler.declarations.is_current(engine),
        "declared_errors": engine.rendered.errors if engine.rendered else [],
        "silent_seconds": silent_seconds,
        "load": hello.load,
        "counters": hello.counters,
    }


REPORTS: dict[str, Callable[[Parts], Report]] = {
    "status": status,
    "demotions": demotions,
    "declared": declared,
    "usage": usage,
}
