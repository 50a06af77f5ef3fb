"""The generated examples, and `safekv train`."""

import json
import os
import random
import re
import subprocess
import sys

import pytest
import torch

from safekv.cli import main
from safekv.training.example import Example, Span
from safekv.training.grammar import Phrases
from safekv.training.mining import false_alarms
from safekv.training.mixture import Mixture
from safekv.training.places import Places
from safekv.training.rows import Row, is_held_out
from tiers.base import Passage
from tiers.classifier.encoder.public_names import read_names
from tiers.classifier.encoder.weights import SHIPPED, read_weights
from tiers.classifier.reader import load_classifier
from tiers.classifier.scorer import Mark
from tiers.settings import ClassifierSettings


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr("safekv.training.pools.POOL_SIZE", 24)
    monkeypatch.setattr("safekv.training.trainer.TOKENS_PER_PASS", 60)


@pytest.fixture(autouse=True)
def exact_floats_afterwards():
    """Training flushes denormals, and Hypothesis draws no floats in that mode."""
    yield
    torch.set_flush_denormal(False)


def private(text, **settings):
    classifier = load_classifier(ClassifierSettings(**settings))
    return classifier.read([Passage(text, 0, len(text), 0.3)])[0].private


def are_equal(one, other):
    return one.keys() == other.keys() and all((one[name] == other[name]).all() for name in one)


def test_marks_become_labelled_spans():
    example = Phrases(random.Random(0)).expand("I am «ill». Say ‹{red|red} fox›.")
    assert example.text == "I am ill. Say red fox."
    assert example.spans == (Span(5, 8, "disclosure"), Span(14, 21, "secret"))


def test_a_public_figures_sentence_is_private_only_with_a_strangers_name(monkeypatch):
    mixture = Mixture([], 0)
    sections = mixture._phrases.sections["en"]
    monkeypatch.setitem(sections, "harmless", ["No name here.", "We read Karl Marx today."])
    monkeypatch.setitem(sections, "who", ["{name}"])  # A title would stand outside the span.
    examples = [mixture._renamed() for _ in range(40)]
    figures = set(read_names("people"))
    assert {bool(example.spans) for example in examples} == {False, True}
    for example in examples:
        name = example.text.removeprefix("We read ").removesuffix(" today.")
        assert example.spans == (() if name in figures else (Span(8, 8 + len(name), "name"),))


def test_a_stranger_takes_a_pronouns_place_but_not_in_a_word_problem(monkeypatch):
    texts = ["Then she left.", "Then she ate 3 pies."]
    mixture = Mixture([[Row(text=text, spans=[]) for text in texts]], 0)
    sections = mixture._phrases.sections["en"]
    monkeypatch.setitem(sections, "harmless", texts)
    monkeypatch.setitem(sections, "who", ["{name}"])
    for example in (mixture._named() for _ in range(20)):
        assert example.text.endswith(" left.")
        assert example.spans == (Span(5, len(example.text) - len(" left."), "name"),)


@pytest.mark.parametrize(
    ("kind", "text", "found"),
    [
        ("figure", "We read Karl Marx and Kafka.", "Karl Marx"),
        ("figure", "We read Karl Jones.", None),
        ("pronoun", "Then she left.", "she"),
        ("pronoun", "Then she ate 3 pies.", None),
        ("noun", "Trains to New Delhi are late.", "New Delhi"),
        ("noun", "Leave it at the door.", "the door"),
        ("noun", "Today Ann ate 3 pies.", None),
    ],
)
def test_places_for_a_private_value_lie_outside_word_problems(kind, text, found):
    place = getattr(Places(random.Random(0)), kind)(text)
    assert (place and text[slice(*place)]) == found


@pytest.mark.parametrize(
    "slot", ["tool", "ident", "symbol", "acronym", "site", "link", "number", "place", "demonym"]
)
def test_jargon_and_places_are_varied_and_harmless(slot):
    values = Phrases(random.Random(0)).values
    examples = [values.make(slot) for _ in range(50)]
    assert len({example.text for example in examples}) > 30
    assert not any(example.spans for example in examples)


def test_a_replacement_moves_the_spans_after_it():
    example = Example("Tell him 1234.", (Span(9, 13, "secret"),))
    assert example.replaced(5, 8, Example.labelled("Ottilie", "name")) == Example(
        "Tell Ottilie 1234.", (Span(5, 12, "name"), Span(13, 17, "secret"))
    )


def test_a_language_adds_its_phrases_to_the_shared_ones():
    sections = Phrases(random.Random(0)).sections
    english, german = (set(sections[language]["credential"]) for language in ("en", "de"))
    assert english & german and english - german and german - english


def test_held_out_rows_and_phrases_are_never_drawn():
    rows = [Row(text=f"Row number {n}.", spans=[]) for n in range(20)]
    held_out = {row.text for row in rows if is_held_out(row.text)}

    def drawn(hold_out):
        mixture = Mixture([rows], 0, hold_out)
        return {mixture.draw().text for _ in range(600)}

    assert held_out & drawn(False)
    assert not held_out & drawn(True)
    every, fewer = (Phrases(random.Random(0), h).sections["de"]["private"] for h in (False, True))
    assert set(fewer) < set(every)


def test_the_seed_decides_the_weights_whatever_the_threads(tmp_path):
    def trained(seed, threads):
        out = tmp_path / "out.safetensors"
        options = ["--steps", "1", "--seed", str(seed), "--threads", str(threads)]
        assert main(["train", "--out", str(out), *options]) == 0
        return read_weights(out)

    first, again, other = trained(1, 1), trained(1, 2), trained(2, 1)
    assert are_equal(first, again)
    assert not are_equal(first, other)


def test_training_from_the_hubs_encoders_gives_a_whole_model(tmp_path):
    out = tmp_path / "out.safetensors"
    assert main(["train", "--out", str(out), "--start", "base", "--steps", "1"]) == 0
    assert read_weights(out).keys() == read_weights(SHIPPED).keys()


def test_false_alarms_are_found_in_clean_rows_but_not_sure_ones():
    class Scorer:
        def encode(self, text):
            return text

        def score(self, texts, lows):
            scores = {"faint": 0.05, "doubted": 0.4, "certain": 0.99}
            found = re.finditer("|".join(scores), texts[0])
            return [[Mark(*one.span(), scores[one[0]], "name") for one in found]]

    filler = "and so on " * 200
    rows = [Row(text=filler + word + filler, spans=[]) for word in ("faint", "doubted", "certain")]
    rows.append(Row(text="doubted", spans=[{"start": 0, "end": 7}]))
    (excerpt,) = false_alarms(rows, Scorer())
    assert (excerpt.text.index("doubted"), len(excerpt.text)) == (300, 600)

    def num_drawn(scorer):
        mixture = Mixture([rows[:3]], 0, scorer=scorer)
        return sum("doubted" in mixture._false_alarm().text for _ in range(100))

    assert num_drawn(Scorer()) > 90 > 30 > num_drawn(None)


def test_no_example_is_taught_as_harmless_in_the_description_of_a_credential():
    find = Places(random.Random(0)).end_of_description
    assert find('{"description": "The id of the order."}') == (36, 37)
    assert find('{"description": "The API key of the shop."}') is None


def test_a_teacher_adds_the_names_that_a_row_lacks_and_changes_no_label(tmp_path):
    text = "Margaret Ellison met Tobias Wrenfield today."
    own = {"start": 0, "end": 8, "type": "", "class": "secret"}
    (tmp_path / "own.jsonl").write_text(json.dumps({"text": text, "spans": [own]}))
    command = ["label", f"{tmp_path}/own.jsonl", "--teacher", "dslim/distilbert-NER", "--out"]
    assert main([*command, f"{tmp_path}/new"]) == 0
    kept, added = json.loads((tmp_path / "new/own.jsonl").read_text())["spans"]
    assert (kept, text[added["start"] : added["end"]]) == (own, "Tobias Wrenfield")
    assert added["class"] == "weak"
    assert main([*command, str(tmp_path)]) == 2


def test_invented_cities_are_the_same_in_every_process():
    program = """
import random
from safekv.training.values import LOCALES, Values
values = Values(random.Random(0))
for values.language in LOCALES:
    print(ascii([values.make("city").text for _ in range(200)]))
"""
    one, other = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert one == other != b""


def test_a_killed_trainer_leaves_no_worker_behind():
    program = """
import os
from safekv.training.pools import Mixture, Reader, pools
drawn = pools(Mixture([], 0), Reader())
print(len(next(drawn)), flush=True)
os.kill(os.getpid(), 9)
"""
    # The worker inherits the pipe, so this returns only once that has ended too.
    result = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, timeout=120)
    assert int(result.stdout) > 0


def test_every_phrase_expands():
    phrases = Phrases(random.Random(0))
    for language, sections in phrases.sections.items():
        phrases.values.language = language
        for template in (template for section in sections.values() for template in section):
            example = phrases.expand(template)
            assert not set("«»‹›⟨⟩") & set(example.text)
            assert all(0 <= span.start <= span.end <= len(example.text) for span in example.spans)


def test_the_seed_decides_the_examples():
    def drawn(seed):
        mixture = Mixture([], seed)
        return [mixture.draw() for _ in range(200)]

    assert drawn(1) == drawn(1) != drawn(2)


def test_training_teaches_an_operators_own_kind_of_value(tmp_path):
    text, out = "The next topic is gardening today.", tmp_path / "own.safetensors"
    row = {"text": text, "spans": [{"start": 18, "end": 27, "class": "secret"}]}
    (tmp_path / "own.jsonl").write_text(json.dumps(row))
    assert private(text) is None
    options = ["--out", str(out), "--steps", "12", "--learning-rate", "3e-4"]
    assert main(["train", str(tmp_path / "own.jsonl"), *options]) == 0
    assert private(text, model=str(out), high=0.5).start <= 18


def test_a_bad_training_row_is_refused_with_its_line(tmp_path, capsys):
    (tmp_path / "own.jsonl").write_text('\n{"text": "ab", "spans": [{"start": 1, "end": 9}]}')
    assert main(["train", str(tmp_path / "own.jsonl"), "--out", f"{tmp_path}/a.safetensors"]) == 2
    assert "own.jsonl:2: a span is empty, or lies outside" in capsys.readouterr().err
