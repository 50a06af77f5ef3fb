"""Success rates of every probe against every alternative, from cached-token counts alone.

The hook, the scheduler and the tiers are real, and there is no model.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from safekv.bench.harness.alternatives import AdmissionOnly, Alternative, SessionFlush, contenders
from safekv.bench.harness.detector import tokenizer
from safekv.bench.harness.statistics import rate
from safekv.bench.harness.testbed import SimulatedTestbed, scan
from safekv.bench.probes.guessing import PROBES, SEVERAL_ACCOUNTS, Scene, popular_prompt
from safekv.bench.probes.targets import Target
from safekv.bench.texts.secrets import SECRET_KINDS
from safekv.bench.vllm.server import BLOCK_SIZE

PROBERS = {"one_account": 1, "several_accounts": SEVERAL_ACCOUNTS}
Successes = dict[str, list[bool]]
"""For each probe, whether it succeeded on each target."""


def groups(targets: Sequence[Target]) -> dict[str, list[int]]:
    """The positions of the targets that are reported together."""
    kinds = [target.frame.kind for target in targets]
    secrets = [n for n, kind in enumerate(kinds) if kind in SECRET_KINDS]
    detected = [n for n in secrets if targets[n].is_detected()]
    return {
        "secrets": secrets,
        "detected": detected,
        "missed": sorted({*secrets} - {*detected}),
        "after_popular_prompt": [n for n in secrets if targets[n].is_popular],
        **{kind: [n for n, k in enumerate(kinds) if k == kind] for kind in dict.fromkeys(kinds)},
    }


def success_rates(targets: Sequence[Target]) -> dict[str, Any]:
    """By prober, then by alternative."""
    members = groups(targets)
    return {
        prober: {
            name: _summarise(successes, targets, members)
            for name, successes in _probe_all(targets, num_accounts).items()
        }
        for prober, num_accounts in PROBERS.items()
    }


def _probe_all(targets: Sequence[Target], num_accounts: int) -> dict[str, Successes]:
    results: dict[str, Successes] = {}
    for probe_name, probe in PROBES.items():
        block_size = 1 if probe_name == "token_by_token" else BLOCK_SIZE
        for name, alternative in _alternatives(block_size).items():
            scene = Scene(SimulatedTestbed(block_size), alternative, num_accounts)
            scene.popularise()
            results.setdefault(name, {})[probe_name] = [bool(probe(scene, t)) for t in targets]
    return results


def _alternatives(block_size: int) -> dict[str, Alternative]:
    """KVGov's noise is not here: it changes no count."""
    return contenders(popular_prompt(), block_size) | {
        "session_flush": SessionFlush(),
        "admission_only": AdmissionOnly(lambda ids: bool(scan(tokenizer().decode(ids))[0])),
    }


def _summarise(
    successes: Successes, targets: Sequence[Target], members: dict[str, list[int]]
) -> dict[str, Any]:
    by_any = [any(results) for results in zip(*successes.values(), strict=True)]
    secrets = members["secrets"]
    return {
        "by_probe": {name: rate([won[n] for n in secrets]) for name, won in successes.items()},
        "by_probe_on_harmless": {
            name: rate([won[n] for n in members["harmless"]]) for name, won in successes.items()
        },
        "any_probe": {group: rate([by_any[n] for n in each]) for group, each in members.items()},
        "leaks_by_frame": dict(Counter(targets[n].frame.name for n in secrets if by_any[n])),
    }
