import numpy as np
import pytest
from pydantic import ValidationError
from scipy.optimize import linprog

from scheduler.payoffs import Payoffs
from scheduler.safeguards.audit_budget import water_fill


def solve(values, budget):
    """Minimise t, subject to value * (1 - coverage) <= t and sum(coverage) = budget."""
    n = len(values)
    return linprog(
        c=[0] * n + [1],
        A_ub=np.hstack([-np.diag(values), -np.ones((n, 1))]),
        b_ub=-values,
        A_eq=[[1] * n + [0]],
        b_eq=[budget],
        bounds=[(0, 1)] * n + [(0, None)],
    ).x[:n]


def test_water_filling_matches_a_linear_program():
    random = np.random.default_rng(0)
    for trial in range(300):
        values = random.lognormal(0, 1.5, random.integers(1, 40))
        if trial % 3 == 0:
            values = np.ceil(values)  # Ties.
        budget = random.uniform(0, len(values))
        coverage = water_fill({str(n): value for n, value in enumerate(values)}, budget)
        assert list(coverage.values()) == pytest.approx(solve(values, budget), abs=1e-6)


@pytest.mark.parametrize(
    ("values", "budget", "coverage"),
    [
        ({}, 3, {}),
        ({"a": 5, "b": 1}, 0, {"a": 0, "b": 0}),
        ({"a": 5, "b": 1, "idle": 0}, 9, {"a": 1, "b": 1, "idle": 0}),
        ({"a": 4, "b": 4, "small": 1}, 1, {"a": 0.5, "b": 0.5, "small": 0}),
    ],
)
def test_the_edges(values, budget, coverage):
    assert water_fill(values, budget) == pytest.approx(coverage)


@pytest.mark.parametrize(("value", "budget"), [(-1, 1), (float("nan"), 1), (1, -1)])
def test_nonsense_is_refused(value, budget):
    with pytest.raises(ValueError, match="finite and not negative"):
        water_fill({"a": value}, budget)


def test_the_papers_payoffs_tip_at_31_6_percent():
    assert f"{Payoffs().tipping_point:.1%}" == "31.6%"
    assert [Payoffs().favours_isolation(n, 100) for n in (31, 32)] == [False, True]
    assert not Payoffs().favours_isolation(0, 0)


def test_both_choices_pay_the_same_at_the_tipping_point():
    share = Payoffs(shared_value=9, isolated_value=2, shared_cost=30, isolated_cost=1).tipping_point
    assert (1 - share) * 9 - share * 30 == pytest.approx((1 - share) * 2 - share * 1)


def test_payoffs_with_no_tipping_point_are_refused():
    with pytest.raises(ValidationError, match="no tipping point"):
        Payoffs(shared_cost=0.05)
