import pytest

from scheduler.safeguards.threshold import Threshold
from scheduler.settings import ThresholdSettings


@pytest.mark.parametrize(
    ("backlog", "load", "probing", "low"),
    [
        ({"a": 3}, 0.5, [], 0.4),
        ({"a": 10**6}, 0, [], 0.34),
        ({}, 0.9, [], 0.34),
        ({"a": 10**6}, 1, ["a"], 0.28),
        (dict.fromkeys("abcdefghij", 50), 0, [], 0.1),
        ({}, 0, "abcdefgh", 0.1),
    ],
    ids=["calm", "one flood", "busy engines", "all that one can do", "broad backlog", "probes"],
)
def test_pressure_lowers_the_threshold(backlog, load, probing, low):
    threshold = Threshold(0.4, ThresholdSettings(engine_load=0.8), lambda: 0)
    threshold.update(backlog, load, probing)
    assert threshold.low == pytest.approx(low)


def test_it_relaxes_only_after_a_calm_spell():
    lows, now = {}, 0
    threshold = Threshold(0.4, ThresholdSettings(calm_seconds=30, engine_load=0.8), lambda: now)
    for now, load in [(0, 1), (20, 0), (25, 1), (54, 0), (55, 0)]:
        threshold.update({}, load, [])
        lows[now] = round(threshold.low, 2)
    assert lows == {0: 0.34, 20: 0.34, 25: 0.34, 54: 0.34, 55: 0.4}
