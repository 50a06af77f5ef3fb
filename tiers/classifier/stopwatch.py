"""Counts the time that Tier 2 spends in its models, which `safekv bench detector` reports."""

import time


class Stopwatch:
    """Adds up the wall time of its `with` blocks."""

    seconds = 0.0

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter() - self._began


in_model = Stopwatch()
"""Runs from handing a batch to a model until its scores are back on the CPU."""
