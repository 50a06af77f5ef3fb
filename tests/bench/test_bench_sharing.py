"""The arithmetic and the gates of `safekv bench sharing`, on made-up samples."""

import pytest

from safekv.bench.harness.ttft import Sample
from safekv.bench.sharing.run import summarise

HALF = {
    "uncached": [Sample(11.0, 2119, 0)],
    "isolated": [Sample(11.0, 2119, 0)],
    "global": [Sample(1.0, 2119, 1984)],
    "safekv": [Sample(1.2, 2119, 1984)],
    "fully_cached": [Sample(0.5, 2119, 2112)],
}


def test_retained_is_the_share_of_the_gain_over_isolation():
    result = summarise([HALF, HALF])
    assert result["retained"] == pytest.approx(9.8 / 10)
    assert result["retained_vs_fully_cached"] == pytest.approx(9.8 / 10.5)
    assert all(result["gates"].values())


@pytest.mark.parametrize(
    ("arm", "sample", "gate"),
    [
        ("isolated", Sample(11.0, 2119, 1984), "cold_arms_hit_under_5_percent"),
        ("uncached", Sample(1e-6, 2119, 0), "cold_arms_within_peak_flops"),
        ("safekv", Sample(3.0, 2119, 1984), "halves_agree_within_0.05"),
        ("global", Sample(1.0, 2119, 0), "warm_arms_hit"),
        ("safekv", Sample(1.2, 2119, 2016), "private_tail_never_hit"),
        ("global", Sample(1.0, 2119, 1984, was_alone=False), "each_request_ran_alone"),
    ],
)
def test_each_gate_catches_its_own_fault(arm, sample, gate):
    gates = summarise([HALF, HALF | {arm: [sample]}])["gates"]
    assert [name for name, holds in gates.items() if not holds] == [gate]
