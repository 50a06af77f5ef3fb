from datetime import UTC, datetime

from detector.savings import MAX_LISTED, sum_up

NOW = datetime(2027, 3, 1, 0, 0, 1, tzinfo=UTC).timestamp()


def row(day, tenant, borrowed):
    tokens = {"prompt_tokens": 10 * borrowed, "own_tokens": 0, "borrowed_tokens": borrowed}
    return {"day": day, "tenant": tenant, "model": "m", **tokens}


def test_a_period_has_whole_days_of_which_today_is_the_last():
    days = ["2027-03-01", "2027-02-28", "2027-02-23", "2027-02-22", "2027-01-31", "2027-01-30"]
    periods = sum_up([row(day, "acme", 10**n) for n, day in enumerate(days)], NOW)
    assert [period["borrowed_tokens"] for period in periods] == [1, 111, 11111]


def test_the_total_has_the_tenants_that_the_list_leaves_out():
    today = sum_up([row("2027-03-01", str(n), n) for n in range(150)], NOW)[0]
    assert [one["borrowed_tokens"] for one in today["tenants"]] == [*range(149, -1, -1)][
        :MAX_LISTED
    ]
    assert today["borrowed_tokens"] == today["models"][0]["borrowed_tokens"] == sum(range(150))
