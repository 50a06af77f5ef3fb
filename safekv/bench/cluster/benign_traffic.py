"""A simulation of honest tenants, to count the prefixes that the safeguard wrongly demotes."""

import string
from dataclasses import dataclass
from random import Random

from detector.settings import DetectorSettings
from safekv.bench.harness.detector import salt
from safekv.bench.harness.simulation import Simulation
from serving_hooks.blocks import pack_tokens

_BLOCK_SIZE = 16
_NUM_TENANTS = 200
_BUSY_REQUESTS_PER_SECOND = 20
_BUSY_SECONDS_PER_APP = 120
_TRIAL_SECONDS = 180


@dataclass
class _App:
    """A system prompt, and the second from which each of its tenants uses it."""

    kind: str
    system: str
    starts: dict[str, float]
    requests_per_second: float
    """For each tenant."""


def false_demotions(num_apps: int, seconds: int, seed: int = 0) -> dict[str, dict[str, int]]:
    """For each kind of application, how many were promoted and how many then demoted."""
    draw = Random(seed)
    simulation = Simulation(DetectorSettings(), _BLOCK_SIZE)
    engine, tree = simulation.engines[0], simulation.core.tree
    apps = [_app(draw, number, seconds) for number in range(num_apps)]
    systems = [pack_tokens(app.system.encode()) for app in apps]
    heads = [tree.ids_of(simulation.model, system) for system in systems]
    promoted, demoted = set[int](), set[int]()

    def send(tenant: str, app: _App) -> None:
        engine.serve(salt(tenant), (app.system + _letters(draw, 24)).encode())

    for second in range(seconds):
        for app in apps:
            active = [tenant for tenant, start in app.starts.items() if start <= second]
            for _ in range(_poisson(draw, app.requests_per_second * len(active))):
                send(draw.choice(active), app)
        if second % _BUSY_SECONDS_PER_APP == 0:
            favourite = draw.choice([app for app in apps if app.kind == "steady"])
        for _ in range(_BUSY_REQUESTS_PER_SECOND):
            send("busy", favourite)
        simulation.run(1)
        demotions = simulation.core.demotions
        for number, (system, ids) in enumerate(zip(systems, heads, strict=True)):
            if number not in promoted and tree.promoted_text(simulation.model, ids):
                promoted.add(number)
            if demotions.by_id and demotions.find(simulation.model, system, ids, ""):
                demoted.add(number)

    return {
        kind: {
            "promoted": sum(apps[number].kind == kind for number in promoted),
            "demoted": sum(apps[number].kind == kind for number in demoted),
        }
        for kind in ("steady", "launch", "launch_after_trial")
    }


def _app(draw: Random, number: int, seconds: int) -> _App:
    """A quarter are launched during the run, and a fifth of those are first tried by one tenant."""
    size = min(50, int(2 * draw.paretovariate(1)))
    tenants = [f"tenant {n}" for n in draw.sample(range(_NUM_TENANTS), size)]
    system, rate = _letters(draw, 8 * _BLOCK_SIZE), 10 ** draw.uniform(-2.3, -0.7)
    if number % 4:
        return _App("steady", system, dict.fromkeys(tenants, 0), rate)
    launched_at, ramp_seconds = draw.uniform(_TRIAL_SECONDS, seconds - 60), draw.uniform(0, 60)
    starts = {tenant: launched_at + draw.uniform(0, ramp_seconds) for tenant in tenants}
    if number % 20:
        return _App("launch", system, starts, rate)
    starts[tenants[0]] = launched_at - _TRIAL_SECONDS
    return _App("launch_after_trial", system, starts, rate)


def _letters(draw: Random, length: int) -> str:
    return "".join(draw.choices(string.ascii_lowercase, k=length))


def _poisson(draw: Random, mean: float) -> int:
    count, waited = 0, draw.expovariate(1)
    while waited < mean:
        count, waited = count + 1, waited + draw.expovariate(1)
    return count
