"""Reads a rule file, and refuses one whose rules fail their own examples or can hang."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import regex
from pydantic import Field, field_validator, model_validator

from configs.section import RelativePath, Section
from configs.yaml_file import FileError, KeyPath, YamlFile, read_text
from tiers.normalise import normalise
from tiers.rules.checks import find_check
from tiers.rules.matchers import Keywords, Pattern

PROBE_CHARS = 600
PROBE_SECONDS = 0.25
MAX_PATTERN_CHARS = 4000
MAX_REPEAT = 10_000
"""`regex` unrolls the least count of a repeat, so a large one takes all memory to compile."""

_MISTAKES = {
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]": (
        "holds a control character, as \\b gives between double quotes; use single quotes"
    ),
    r"(?s)\A(?!\(\?[a-z]*x).*\n(?![^\[]*\])": (
        "holds a line break; write \\n between single quotes to match one, "
        "or start with (?x) to spread the pattern over lines"
    ),
    r"\A[‘’“”„«]|[‘’“”»]\Z": "stands in curly quotes; use straight single quotes",
    r"\A(?:r(['\"]).*\1|`.*`|/.*\\.*/[gim]*|/.*/[gim]+)\Z": (
        "is wrapped as in a program; put the bare pattern between single quotes"
    ),
}
"""Patterns that compile, and then never match what their author meant."""
_LITERAL = re.compile(r"\\.|\[(?:\\.|[^]\\])*]|(?P<unusual>[^\x00-\x7f])")
_BULLET = re.compile(r"\A(?:[-*+–—]\s+(?:\[[ xX]\]\s+)?|[•·◦▪‣]\s*|\d{1,6}[.)]\s+)")
_SEVERAL_KEYWORDS = re.compile(r"[;\t]|,[^ \d]|, .*, ")
"""One comma and a space are part of a name, as in "Tarn, Inc"."""
_SEPARATORS = ",;，；、\t \u00a0"
_QUOTES = "\"'`“”„‘’"


class Entry(Section):
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
    pattern: Annotated[str, Field(max_length=MAX_PATTERN_CHARS)] | None = None
    """Letter case is ignored. A group named `value` marks the part of the match that counts."""
    check: str | None = None
    keywords: tuple[str, ...] | None = None
    keywords_file: RelativePath | None = None
    hits: tuple[str, ...] = ()
    misses: tuple[str, ...] = ()

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        # Rules see plain spaces only, so a pasted no-break space could never match.
        pattern = re.sub("[\u00a0\u202f]", " ", pattern)
        # A YAML block ends in a line break, which nobody means as part of the pattern.
        pattern = pattern.rstrip("\n")
        for mistake, advice in _MISTAKES.items():
            if re.search(mistake, pattern):
                raise ValueError(advice)
        pattern = _LITERAL.sub(_in_plain_spelling, pattern)
        if _unrolled_length(pattern) > MAX_REPEAT:
            raise ValueError(f"its repeats come to more than the limit of {MAX_REPEAT:,}")
        try:
            compiled = regex.compile(pattern, regex.IGNORECASE)
        except (regex.error, RecursionError) as error:
            raise ValueError(f"not a regular expression: {error}") from None
        if compiled.match("", timeout=PROBE_SECONDS):
            raise ValueError("matches empty text, and so matches everywhere")
        return pattern

    @field_validator("check")
    @classmethod
    def _is_known(cls, check: str) -> str:
        find_check(check.lower())
        return check.lower()

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        has_keywords = self.keywords is not None or self.keywords_file is not None
        if has_keywords == (self.pattern is not None):
            raise ValueError("give either `pattern`, or `keywords` or `keywords_file`")
        if self.check and has_keywords:
            raise ValueError("`check` goes with `pattern`")
        return self


def _in_plain_spelling(token: re.Match[str]) -> str:
    """A rule never sees an en dash or a Cyrillic о, so its pattern must not ask for one."""
    plain = normalise(token[0]).text if token["unusual"] else token[0]
    return token[0] if plain == token[0] else f"(?:{re.escape(plain)})"


def _unrolled_length(pattern: str) -> int:
    """Roughly how many items the pattern has once each `{n}` is written out."""
    totals, last = [0], 0
    for token in re.findall(r"\\.|\[[^]]*]|\{\d{1,12}|.", pattern, re.DOTALL):
        if token == "(":
            totals.append(0)
        elif token[0] == "{" and token[1:]:
            totals[-1] += last * max(0, int(token[1:]) - 1)
        else:
            last = totals.pop() if token == ")" and totals[1:] else 1
            totals[-1] += last
    return sum(totals)


class RuleFile(Section):
    version: Annotated[int, Field(ge=1, le=1)]
    rules: tuple[Entry, ...] = ()
    allow: tuple[Entry, ...] = ()
    disable: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rule:
    id: str
    matcher: Pattern | Keywords

    @property
    def fingerprint(self) -> tuple[str | None, ...]:
        if isinstance(self.matcher, Keywords):
            return self.id, self.matcher.lines
        return self.id, self.matcher.compiled.pattern, self.matcher.check


def build_rules(file: YamlFile, section: str, entries: tuple[Entry, ...], vet: bool) -> list[Rule]:
    rules = []
    for position, entry in enumerate(entries):
        rules.append(Rule(entry.id, _matcher(file, (section, position), entry)))
        if vet:
            _vet(file, (section, position), entry, rules[-1].matcher)
    return rules


def _matcher(file: YamlFile, place: KeyPath, entry: Entry) -> Pattern | Keywords:
    if entry.pattern is not None:
        return Pattern(regex.compile(entry.pattern, regex.IGNORECASE), entry.check)
    try:
        listed = _read_keywords(entry.keywords_file) if entry.keywords_file else []
    except FileError as error:
        raise file.error((*place, "keywords_file"), str(error)) from None
    keywords = Keywords.of([*map(_bare, entry.keywords or ()), *listed])
    if not keywords.lines:
        raise file.error((*place, "keywords"), "lists no keyword")
    return keywords


def _read_keywords(path: Path) -> list[str]:
    words = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.strip().strip(_SEPARATORS)
        if line.startswith("# "):
            continue
        # A spreadsheet quotes a cell that holds a separator.
        if _SEVERAL_KEYWORDS.search(re.sub(r'"[^"]*"', "", _BULLET.sub("", line))):
            raise FileError(
                f"{path}:{number}: seems to hold several keywords; put one on each line, "
                "and double quotes around one that holds a comma, semicolon or tab"
            )
        words.append(_bare(line))
    if not any(words):
        raise FileError(f"{path}: lists no keyword")
    return words


def _bare(keyword: str) -> str:
    """Without the bullet, the number or the quotes that a list puts around it."""
    return _BULLET.sub("", keyword.strip(_SEPARATORS)).strip(_QUOTES)


def _vet(file: YamlFile, place: KeyPath, entry: Entry, matcher: Pattern | Keywords) -> None:
    def matches(text: str) -> bool:
        try:
            return any(True for _ in matcher.spans(normalise(text).text, PROBE_SECONDS))
        except TimeoutError:
            problem = "takes far too long on some texts; look for a repeat inside a repeat"
            raise file.error((*place, "pattern"), problem) from None

    for probe in _probes(entry):
        matches(probe)
    for number, text in enumerate(entry.hits):
        if not matches(text):
            raise file.error((*place, "hits", number), f"{entry.id} does not match this example")
    for number, text in enumerate(entry.misses):
        if matches(text):
            raise file.error((*place, "misses", number), f"{entry.id} matches this example")


def _probes(entry: Entry) -> Iterator[str]:
    """Texts that nearly match in very many ways: one piece over and over, then a dead end."""
    if entry.pattern is None:
        return
    words = re.findall(r"[\w@-]+", re.sub(r"\\[a-zA-Z]|\?P<\w+>|\{[\d,]+\}", " ", entry.pattern))
    marks = re.findall(r"[^\w\\()\[\]{}|?*+^$]", entry.pattern)
    pieces = dict.fromkeys(["a", "0", " ", "a ", "a0", *marks, *words, *(w[0] for w in words)])
    # A literal or an example's opening gets the probe past the start of the pattern.
    lead = re.match(r"(?:\\b|\^)?([\w :=@#-]*)", entry.pattern)
    openings = {"", lead[1] if lead else "", *(hit[: len(hit) * 2 // 3] for hit in entry.hits[:2])}
    for opening in sorted(openings):
        for piece in list(pieces)[:40]:
            yield f"{opening}{piece * (PROBE_CHARS // len(piece))}\n\0"
