"""A simulation of the scheduler alone, to see whether a request costs more with more tenants."""

import time
from random import Random

from detector.settings import DetectorSettings
from safekv.bench.harness.simulation import Simulation
from scheduler.jobs import Result, Task
from serving_hooks import wire
from serving_hooks.blocks import pack_tokens

_BLOCK_SIZE, _HEAD_BLOCKS, _OWN_BLOCKS, _NUM_HEADS = 16, 64, 8, 5
_REQUESTS_PER_TICK = 20


class _WithoutTiers(Simulation):
    def judge(self, task: Task) -> Result:
        return Result(task.stop, 0)


def seconds_per_request(num_tenants: int, num_held: int) -> float:
    """In a steady state, in which one request and one vote expire for each that arrives."""
    settings = DetectorSettings(vote_seconds=DetectorSettings().hold_seconds)
    simulation, draw = _WithoutTiers(settings, _BLOCK_SIZE), Random(0)
    boot, hold = simulation.engines[0].hook.mailbox.boot, settings.hold_seconds
    heads = [draw.randbytes(_HEAD_BLOCKS * _BLOCK_SIZE) for _ in range(_NUM_HEADS)]
    publishes = [
        wire.Publish(
            boot,
            account=f"tenant {number % num_tenants}",
            tokens=pack_tokens(draw.choice(heads) + draw.randbytes(_OWN_BLOCKS * _BLOCK_SIZE)),
            is_whole=True,
            num_lent_blocks=_HEAD_BLOCKS,
            id=number,
        )
        for number in range(2 * num_held)
    ]
    started_at = 0.0
    for number, publish in enumerate(publishes):
        if number == num_held:
            started_at = time.process_time()
        simulation.core.receive(boot.encode(), publish)
        if number % _REQUESTS_PER_TICK == 0:
            simulation.run(hold * _REQUESTS_PER_TICK / num_held)
    return (time.process_time() - started_at) / num_held
