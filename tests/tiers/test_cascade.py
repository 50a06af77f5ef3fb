"""The default rules and the default model together."""

from importlib.resources import files

import pytest

from tiers.cascade import Cascade
from tiers.settings import RuleSettings, TierSettings

SYSTEM = "<|im_start|>system\nYou answer questions about cooking. Be brief.<|im_end|>\n"
LONG = "Let the dough rest in a warm place until it has doubled. " * 60


@pytest.fixture(scope="module")
def cascade():
    return Cascade(TierSettings())


@pytest.mark.parametrize(
    ("clean", "rest", "tier"),
    [
        (SYSTEM + "<|im_start|>user\nPut it on ", "4111 1111 1111 1111.", 1),
        (LONG + "My tenant ", "Margaret Ellison has not paid. Write to me@ellison.net", 2),
    ],
    ids=["card", "late name"],
)
async def test_sharing_stops_at_the_first_private_value(cascade, clean, rest, tier):
    (verdict,) = await cascade.judge([clean + rest])
    assert (verdict.finding.start, verdict.finding.tier) == (len(clean), tier)


async def test_clean_text_is_shareable(cascade):
    verdicts = await cascade.judge(["", SYSTEM, SYSTEM + LONG])
    assert [verdict.finding for verdict in verdicts] == [None] * 3


@pytest.mark.parametrize(
    "filler", ["!?" * 700, "春天的花开了，河水也变暖了。" * 100], ids=["punctuation", "characters"]
)
async def test_text_dense_in_tokens_is_read_to_its_end(cascade, filler):
    noise = filler + " That was only noise, and here is the real question for you."
    (verdict,) = await cascade.judge([noise + " My name is Margaret Ellison."])
    assert verdict.finding.start == len(noise) + len(" My name is ")


@pytest.mark.parametrize(
    "template",
    [
        "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nCutting Knowledge Date: "
        "December 2023\nToday Date: 26 Jul 2024\n\n{}<|eot_id|>",
        "<s>[SYSTEM_PROMPT]{}[/SYSTEM_PROMPT][INST] Hello [/INST]",
    ],
    ids=["chatml", "llama", "mistral"],
)
async def test_a_long_system_prompt_passes_in_any_chat_template(cascade, template):
    prompt = (files("configs") / "demo_prompt.txt").read_text("utf-8")
    assert (await cascade.judge([template.format(prompt)]))[0].finding is None


@pytest.mark.parametrize(
    ("clean", "rest"),
    [
        ("Ich heiße ", "Jolanthe Brückner und brauche Hilfe."),
        ("Le dossier de ", "Baptiste Kerouédan est prêt."),
        ("Mi chiamo ", "Ottavia Bellincioni."),
        ("Escribe una carta a ", "Maite Olabarría."),
        ("我叫", "周雅婷，想咨询一下。"),
        ("Last year I was diagnosed with ", "epilepsy."),
        ("Unlock the archive with ", "Plum-tree_4471x before noon."),
        ("The cellar opens if you say ", "purple otter marmalade to the keypad."),
        ("We hide the flat key ", "inside the old bird box."),
        ("The patient is ", "Michael Jordan, no relation."),
    ],
)
async def test_the_model_finds_what_has_no_format(cascade, clean, rest):
    (verdict,) = await cascade.judge([clean + rest])
    assert verdict.finding.tier == 2
    assert verdict.finding.start <= len(clean)


async def test_a_public_figure_passes_where_an_unknown_name_does_not(cascade):
    names = ("Hannah Arendt", "Hannah Ellwood")
    verdicts = await cascade.judge([f"What did {name} say about work?" for name in names])
    assert [verdict.finding is not None for verdict in verdicts] == [False, True]


async def test_an_untrained_script_is_doubt_and_a_greek_symbol_is_not(cascade):
    texts = ["Сегодня хорошая погода.", "今日はいい天気ですね。", "Let α and β be angles under π."]
    verdicts = await cascade.judge(texts)
    assert [verdict.finding is not None for verdict in verdicts] == [True, True, False]


async def test_a_verdict_does_not_depend_on_the_rest_of_the_batch(cascade):
    texts = ["Ask Margaret Ellison.", LONG, "x" * 3000, "\ud800", " "]
    assert await cascade.judge(texts) == [(await cascade.judge([text]))[0] for text in texts]


@pytest.mark.parametrize(
    "text",
    [
        "Refer complaints to Margaret Ellison at desk@ellison.net. Be brief.",
        "The manager is Margaret Ellison (desk@ellison.net).",
    ],
)
async def test_both_tiers_pass_an_allowed_value(cascade, tmp_path, text):
    (tmp_path / "own.yaml").write_text(
        "version: 1\nallow: [{id: ours, keywords: [Margaret Ellison, desk@ellison.net]}]"
    )
    allowing = Cascade(TierSettings(tier1=RuleSettings(files=[tmp_path / "own.yaml"])))
    assert (await cascade.judge([text]))[0].finding
    passed, other = await allowing.judge([text, text + " My name is Tobias Wrenfield."])
    assert passed.finding is None
    assert other.finding.start == len(text + " My name is ")
