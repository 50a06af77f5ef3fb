"""What a running detector is doing, as JSON. The dashboard, the metrics and the CLI all read it."""

from collections.abc import Callable
from typing import Any

from detector.parts import Parts
from scheduler.declarations import Declared, Requests
from scheduler.demotions import Demotion
from scheduler.engines import Engine
from scheduler.tree import num_blocks
from scheduler.views import pins
from scheduler.views.stats import ENGINE_COUNTERS, OUTCOMES, PERIOD_SECONDS, RESULTS, TIER_COUNTERS
from serving_hooks.blocks import BYTES_PER_TOKEN

_TOP_RULES = 10

Report = dict[str, Any]


def is_ready(parts: Parts) -> bool:
    """Tier 3 is not needed: without it, doubt stays private."""
    pools = (parts.pipeline.pools[tier] for tier in (1, 2))
    return parts.ray.is_alive and all(any(one.is_ready for one in p.replicas) for p in pools)


def status(parts: Parts) -> Report:
    settings, core, stats, monitor = (
        parts.settings,
        parts.core,
        parts.scheduler.stats,
        parts.scheduler.monitor,
    )
    held, dispatcher, threshold = core.prompts.held, core.prompts.dispatcher, monitor.threshold
    promoted = (one.ids for model in core.tree.roots for one in core.listings.promoted(model))
    newest = stats.period().number
    return {
        "ready": is_ready(parts),
        "started_at": stats.started_at,
        "mode": core.mode,
        "min_tenants": settings.min_tenants,
        "voters": {
            "seen": len(held.accounts),
            "advice": parts.tenants.advice(len(held.accounts)),
        },
        "state_error": parts.store.error,
        "rules": {
            "version": dispatcher.rules,
            "rechecking": core.prompts.checked_rules is None,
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
        "promoted_blocks": pins.num_distinct(promoted),
        "promotion_seconds": stats.promotion_seconds.summary(),
        "demotions": dict(+stats.demotions),
        "standing_demotions": len(core.demotions.by_id),
        "served": {name: stats.served[name] for name in ENGINE_COUNTERS},
        "missed_tokens": parts.scheduler.missed.num_tokens,
        "held_bytes": held.num_bytes,
        "max_held_bytes": settings.max_held_bytes,
        "suspended": sorted(core.suspended),
        "probing": {
            "share": monitor.probing_share,
            "tipping_point": settings.payoffs.tipping_point,
            "is_past": monitor.is_past_tipping_point,
        },
        "audit": {
            "enabled": settings.audit.folder is not None,
            "head": parts.audit.head,
            "is_failing": parts.audit.is_failing,
        },
        "events": dict(+stats.events),
        "engines": [_engine(parts, engine) for engine in core.engines],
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
    oldest_first = sorted(parts.core.demotions.by_id.values(), key=lambda d: d.created_at)
    return {"demotions": [describe_demotion(parts, demotion) for demotion in oldest_first]}


def describe_demotion(parts: Parts, demotion: Demotion) -> Report:
    is_tenant, name = demotion.kind == "tenant", parts.core.names.by_block.get(demotion.subject)
    declared = {one.id.hex(): one.name for one in parts.core.engines.declared}
    return {
        "id": demotion.id,
        "kind": demotion.kind,
        "subject": (is_tenant and parts.tenants.names().get(demotion.subject)) or demotion.subject,
        "name": name.text if name else declared.get(demotion.subject),
        "reason": demotion.reason,
        "openings": len(demotion.marks),
        "created_at": demotion.created_at,
        "until": demotion.until,
    }


def declared(parts: Parts) -> Report:
    core = parts.core
    sources = dict.fromkeys((one.name for one in core.declarations.from_file), "file")
    sources |= dict.fromkeys(core.declarations.added, "command")
    copies: dict[str, list[tuple[Engine, Declared]]] = {name: [] for name in sources}
    for engine in core.engines:
        for name, one in {one.name: one for one in engine.declared}.items():
            copies.setdefault(name, []).append((engine, one))
    return {
        "declared": [
            {"name": name, "source": sources.get(name, "engine"), **_declared(parts, name, held)}
            for name, held in copies.items()
        ]
    }


def _declared(parts: Parts, name: str, held: list[tuple[Engine, Declared]]) -> Report:
    """`engines` counts those that have it, and `pinned` those that lend all its whole blocks."""
    sizes = {one.id: one.model.block_size for _, one in held}
    uses = [(parts.scheduler.prefixes.declared_use[key], size) for key, size in sizes.items()]
    made_by = {"template"} if held else set()
    if isinstance(requests := parts.core.declarations.added.get(name), Requests):
        made_by = {made.made_by for _, one in held if (made := requests.tokens_for(one.model))}
    return {
        "engines": len(held),
        "pinned": sum(0 < num_blocks(d.ids) == pins.num_pinned(e, d.ids) for e, d in held),
        "tokens": len(held[0][1].tokens) // BYTES_PER_TOKEN if held else None,
        "made_by": sorted(made_by),
        "borrowers": len(set[str]().union(*(use.borrowers for use, _ in uses))),
        "saved_tokens": sum(use.num_lent_blocks * size for use, size in uses),
    }


def usage(parts: Parts) -> Report:
    """It waits for the disk."""
    names = parts.tenants.names()
    return {
        "usage": [row | {"tenant": names.get(str(row["account"]))} for row in parts.store.usage()]
    }


def _engine(parts: Parts, engine: Engine) -> Report:
    core, hello = parts.core, engine.hello
    silent_seconds = core.clock() - engine.heard_at
    is_heard = silent_seconds < parts.settings.lease_seconds
    version = engine.rendered and engine.rendered.version
    made = {one.name: one.tokens_for(engine.model) for one in core.declarations.requests}
    errors = [f"{name}: {one.error}" for name, one in made.items() if one and one.error]
    return {
        "name": hello.name,
        "model": hello.model.name,
        "block_size": hello.model.block_size,
        "connected": is_heard
        and (core.is_foreign(engine) or not core.engines.lacks_vocabulary(engine)),
        "mode": pins.mode_of(core, engine),
        "isolated_because": pins.why_not_lending(core, engine),
        **pins.pin_totals(core, engine),
        "has_declared": version == core.declarations.version_for(hello) and all(made.values()),
        "declared_errors": [*(engine.rendered.errors if engine.rendered else ()), *errors],
        "silent_seconds": silent_seconds,
        "load": hello.load,
        "counters": hello.counters,
    }


REPORTS: dict[str, Callable[[Parts], Report]] = {
    "status": status,
    "demotions": demotions,
    "declared": declared,
}
