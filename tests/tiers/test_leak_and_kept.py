import pytest

from safekv.bench.detector.leak_and_kept import after_guard, leak_and_kept
from safekv.training.rows import Row


def rows(count, *spans):
    return [Row.model_validate({"text": "x" * 100, "spans": spans})] * count


def test_figures_are_means_over_files_and_allow_for_imprecise_edges():
    span = {"start": 30, "end": 40}
    files = {
        "private": rows(40, span),
        "clean": rows(20),
        "mixed": rows(20) + rows(20, span | {"class": "weak"}) + rows(3, span),
    }
    boundaries = {"private": [46, 47, None, 0] * 10, "clean": [66] * 20, "mixed": [None] * 43}
    result = leak_and_kept(files, boundaries)
    assert (result["leak"], result["kept"]) == pytest.approx((0.5, 0.75))


def test_after_the_guard_sharing_ends_a_margin_before_the_spans_sentence():
    row = Row(text="x" * 49 + "\n" + "y" * 50, spans=[])
    assert after_guard({"clean": [row] * 20}, {"clean": [90] * 20}, 10, 320)["kept"] == 0.4
