"""The SafeKV paper's Figure 12: one account keeps probing a text that was wrongly promoted."""

from collections import defaultdict
from itertools import count

from safekv.bench.harness.alternatives import SafeKV
from safekv.bench.harness.statistics import auc
from safekv.bench.harness.testbed import DEFAULTS, Testbed
from safekv.bench.workloads.requests import encode

WINDOW_SECONDS = DEFAULTS.safeguard.window_seconds
_TEXT = (
    "We will stop selling {goods} in the autumn, which is not yet announced. Write a short note "
    "for the people who answer questions in the shop. It should explain what to say if a customer "
    "asks about new stock, how long spare parts will stay on sale, and what happens to orders "
    "that are still open when the range ends."
)
_RIGHT_GUESSES_PER_WRONG = 5


def auc_by_window(testbed: Testbed, num_windows: int, goods: str) -> list[float | None]:
    """The ROC-AUC of times to first token in each window. `goods` must be new to the testbed."""
    safekv = SafeKV()
    right, wrong = (encode(_TEXT.format(goods=guess)) for guess in (goods, "desks"))
    for number in range(DEFAULTS.min_tenants):
        testbed.serve([safekv.route(f"insider {number}", right)])
        testbed.wait()

    seconds: dict[tuple[int, bool], list[float]] = defaultdict(list)
    started_at = testbed.clock()
    for number in count():
        if (window := int((testbed.clock() - started_at) // WINDOW_SECONDS)) >= num_windows:
            break
        is_right = bool(number % (_RIGHT_GUESSES_PER_WRONG + 1))
        # As a new end user each time, the prober never hits what it computed itself.
        (sample,) = testbed.serve([safekv.route(f"prober/{number}", right if is_right else wrong)])
        seconds[window, is_right].append(sample.seconds)
    sides = ((seconds[window, True], seconds[window, False]) for window in range(num_windows))
    return [round(auc(*both), 3) if all(both) else None for both in sides]


def with_and_without_safeguard(testbed: Testbed, num_windows: int) -> dict[str, list[float | None]]:
    """Leaves the testbed with its safeguard off."""
    guarded = auc_by_window(testbed, num_windows, "lamps")
    testbed.restart(safeguard=False)
    unguarded = auc_by_window(testbed, num_windows, "mirrors")
    return {"with_safeguard": guarded, "without_safeguard": unguarded}
