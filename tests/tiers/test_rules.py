import pickle
from random import Random

import pytest
from mnemonic import Mnemonic

from configs.yaml_file import FileError
from tiers.rules.rule_set import SHIPPED, RuleSet, source_files
from tiers.settings import RuleSettings


@pytest.fixture(scope="module")
def rules():
    return pickle.loads(pickle.dumps(RuleSet.load(RuleSettings())))


def load(folder, content):
    (folder / "rules.yaml").write_text(content)
    return RuleSet.load(RuleSettings(files=[folder / "rules.yaml"], defaults=False))


@pytest.mark.parametrize(
    ("before", "rest", "rule"),
    [
        ("Charge ", "4111 1111 1111 1111 123 today", "payment_card"),
        ("\u200bCharge ", "４１１１\u200b111111111111", "payment_card"),
        ("Pay ", "gb82-west-1234-5698-7654-32 now", "iban"),
        ('{"to": "\\n', 'ada\\u0040example.org"}', "email"),
        ("Ring ", "+44 (0)20 7946 0000 or 4111111111111111", "phone_international"),
    ],
)
def test_the_first_value_is_found_where_it_starts(rules, before, rest, rule):
    finding = rules.first_match(before + rest)
    assert (finding.start, finding.reason) == (len(before), rule)


@pytest.mark.parametrize("text", ["", "0.4111111111111111", "4111111111111112", "a password"])
def test_near_misses_pass(rules, text):
    assert rules.first_match(text) is None


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_rules_pass_the_checks_that_an_operators_must(path):
    assert RuleSet.load(RuleSettings(files=[path], defaults=False)).version


@pytest.mark.parametrize(
    "unit",
    [".", "a", "1", "1 ", "a.", "a@", "ab12", "\\", "token=", "0-", "able ", "name=pin ", "?a=b+"],
)
def test_no_shipped_rule_times_out_on_a_long_repetition(rules, unit):
    finding = rules.first_match(unit * (40_000 // len(unit)) + " to ada@mail.example")
    assert not finding.reason.endswith("timeout")


def test_a_timeout_makes_the_text_private(tmp_path):
    # No probe at load time gets past this opening.
    slow = load(tmp_path, "version: 1\nrules:\n- id: slow\n  pattern: '[x][y](a|aa)+$'\n")
    finding = slow.first_match("xy" + "a" * 80 + "!")
    assert (finding.start, finding.reason) == (0, "slow:timeout")


def test_the_version_follows_the_rules_and_not_their_layout(tmp_path):
    one = load(tmp_path, "version: 1\nrules: [{id: a, pattern: x}]").version
    assert load(tmp_path, "Version: 1\n\nrules:\n- id: a\n  pattern: x # same").version == one
    assert load(tmp_path, "version: 1\nrules: [{id: a, pattern: y}]").version != one


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("pattern: '('", r":4: rules\[0\].pattern: not a regular"),
        ("pattern: 'x*'", ":4: .* matches empty text"),
        ("pattern: '(a|aa)+$'", ":4: .* takes far too long"),
        ("pattern: 'id (\\d|\\d\\d)+$'", ":4: .* takes far too long"),
        ("pattern: '((a{999}){999}){999}'", ":4: .* more than the limit"),
        ("pattern: x\n  hits:\n  - x\n  - y", r":7: rules\[0\].hits\[1\]: a does not match"),
        ("keywords: [x]\n  misses: [a x]", ":5: .* a matches this example"),
        ("pattern: x\n  check: os", ":5: .* python-stdnum"),
        ("pattern: x\n  keywords: [y]", ":3: .* give either"),
        ("keywords_file: absent.txt", ":4: .*absent.txt: No such file"),
        ("pattern: x\n- id: a\n  pattern: y", ":5: .* another rule has this id"),
        ("pattern: x\ndisable: [b]", ":5: .* no earlier rule"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(tmp_path, lines, message):
    with pytest.raises(FileError, match=f"rules.yaml{message}"):
        load(tmp_path, f"version: 1\nrules:\n- id: a\n  {lines}\n")


def test_keywords_match_whole_words_in_any_spelling(tmp_path):
    words = ["# a comment", "", " Blue  Heron ", "天鹰", *(f"word{n}" for n in range(100_000))]
    (tmp_path / "words.txt").write_text("\r\n".join(words), "utf-8-sig")
    rules = load(tmp_path, "version: 1\nrules: [{id: code, keywords_file: words.txt}]")
    rules = pickle.loads(pickle.dumps(rules))
    texts = ["İ BLUE\nhe\u200bron.", "项目天鹰启动", "a word99999", "blue herons", "a comment"]
    found = [rules.first_match(text) for text in texts]
    assert [one and one.start for one in found] == [2, 2, 2, None, None]


def test_an_edited_keyword_list_is_a_source_and_changes_the_version(tmp_path):
    def version(word):
        (tmp_path / "words.txt").write_text(word)
        return load(tmp_path, "version: 1\nallow: [{id: a, keywords_file: words.txt}]").version

    assert version("one") != version("two")
    paths = [tmp_path / "rules.yaml", tmp_path / "absent.yaml"]
    assert source_files(RuleSettings(files=paths)) == [paths[0], tmp_path / "words.txt", paths[1]]


def test_an_allowed_value_passes_alone_and_a_rule_can_be_disabled(tmp_path):
    path = tmp_path / "own.yaml"
    path.write_text("version: 1\ndisable: [us_ssn]\nallow: [{id: a, keywords: [desk@shop.net]}]")
    rules = RuleSet.load(RuleSettings(files=[path]))
    assert rules.first_match("Mail Desk@shop.net about 538-27-1234.") is None
    assert rules.first_match("desk@shop.net or ada.desk@shop.net").start == 17
    assert rules.first_match("desk@shop.net.au").start == 0
    assert rules.allowed_spans("\u200b desk\\u0040shop.net") == ((2, 20),)


def test_a_no_break_space_in_a_pattern_is_a_space(tmp_path):
    rules = load(tmp_path, 'version: 1\nrules:\n- id: own\n  pattern: "badge\\u00a0E[0-9]"')
    assert rules.first_match("my badge E7").start == 3


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r'"\bE[0-9]{6}\b"', "control character"),
        ("|\n    E[0-9]{6}\n    F[0-9]{6}", "line break"),
        ("‘E[0-9]{6}’", "curly quotes"),
        ("“E[0-9]{6}”", "curly quotes"),
        ("r'E[0-9]{6}'", "as in a program"),
        (r"/E\d{6}/", "as in a program"),
    ],
)
def test_a_pattern_that_could_never_match_as_meant_is_refused(tmp_path, pattern, message):
    with pytest.raises(FileError, match=f"rules.yaml:4: .*{message}"):
        load(tmp_path, f"version: 1\nrules:\n- id: a\n  pattern: {pattern}\n")


@pytest.mark.parametrize(
    "block", ["|\n    E[0-9]{6}", ">\n    E[0-9]{6}", "|\n    (?x) E\n    [0-9]{6}"]
)
def test_a_pattern_in_a_block_matches_inside_a_line(tmp_path, block):
    rules = load(tmp_path, f"version: 1\nrules:\n- id: a\n  pattern: {block}\n")
    assert rules.first_match("ask E204817 now").start == 4


KEYWORD_RULE = "version: 1\nrules: [{id: a, keywords_file: words.txt}]"


@pytest.mark.parametrize(
    "layout",
    ["{},", "{};;", ",{}\t", "- {}", "* [ ] {}", "•\t{}", "1. {}", '"{}",', "“{}”", "- '{}'"],
)
def test_keywords_are_read_without_the_marks_of_their_list(tmp_path, layout):
    (tmp_path / "words.txt").write_text(f'{layout.format("Blue Heron")}\n,,\n"Tarn, Inc"')
    rules = load(tmp_path, KEYWORD_RULE)
    assert [rules.first_match(f"at {name} now").start for name in ("Blue Heron", "Tarn, Inc")] == [
        3,
        3,
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no keyword"),
        ("# none yet\n\n,", "no keyword"),
        ("a\nKite,Heron", ":2: .* several keywords"),
    ],
)
def test_a_keyword_file_that_would_protect_nothing_is_refused(tmp_path, content, message):
    (tmp_path / "words.txt").write_text(content)
    with pytest.raises(FileError, match=f"words.txt.*{message}"):
        load(tmp_path, KEYWORD_RULE)


def test_an_empty_list_of_keywords_is_refused(tmp_path):
    with pytest.raises(FileError, match="lists no keyword"):
        load(tmp_path, "version: 1\nrules: [{id: a, keywords: []}]")


@pytest.mark.parametrize(
    "text",
    [
        "password_digest: 9b74c9897bac770ffc029102a200c5de",
        "The checksum 9b74c9897bac770ffc029102a200c5de opens the vault.",
        "session revision: 9b74c9897bac",
        "commit 4111111111111111",
        "She sleeps at 48.858370123, 2.294481456.",
        '"description": "The id, such as sk-q7Lm2Rt9Vw4Xy1Zb8Nc"',
        '"description": "A number, e.g. 4111 1111 1111 1111"',
    ],
)
def test_no_shipped_rule_hides_a_private_value_from_tier_2(rules, text):
    assert rules.allowed_spans(text) == ()


@pytest.mark.parametrize("escape", ["\x1b", "\\u001b", "\\033"])
def test_colour_codes_do_not_split_a_value(rules, escape):
    text = "to ^[1;32mada.v^[0m@^[36mwrenpost.net^[0m".replace("^", escape)
    assert rules.first_match(text).start == text.index("ada.v")


@pytest.mark.parametrize("text", ["HR–204817", "паспорт 204817", "O’Hara 204817"])
def test_a_pattern_matches_the_unusual_characters_that_it_spells(tmp_path, text):
    rules = load(tmp_path, f"version: 1\nrules:\n- id: a\n  pattern: '{text[:-6]}[0-9]{{6}}'\n")
    assert rules.first_match(f"see {text}").start == 4


def test_a_seed_phrase_of_any_words_and_length_is_found_by_its_checksum(rules):
    layouts = ["{word} ", "{number}. {word}\n", '"{word}", ', "{word}\r\n"]
    wallet, rng, seen = Mnemonic("english"), Random(0), set()
    while len(seen) < len(wallet.wordlist):
        words = wallet.to_mnemonic(rng.randbytes(rng.choice((16, 20, 24, 28, 32)))).split()
        layout = rng.choice(layouts)
        listed = "".join(layout.format(number=n, word=word) for n, word in enumerate(words, 1))
        text = f"Check these: {listed}then tell"
        assert rules.first_match(text).start == text.index(listed) + listed.index(words[0])
        seen.update(words[:11])
