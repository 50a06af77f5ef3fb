"""Seeded streams of requests: the SafeKV paper's three, and one whose prefixes keep changing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from random import Random

from safekv.bench.harness.detector import tokenizer
from safekv.bench.texts.public import PublicTexts
from safekv.bench.texts.secrets import SECRET_KINDS, frames
from safekv.demo import SYSTEM_PROMPT

CONCURRENCY = 4
"""So many requests, from different tenants, arrive together."""
_TOOLS_PER_APP = 2
_TURNS_PER_CHAT = 4
_SECRETS = frames(*SECRET_KINDS)

Request = tuple[str, list[int]]
"""A tenant and its prompt."""
_Chats = Iterator[tuple[str, list[tuple[str, str]]]]


@dataclass(frozen=True)
class Size:
    requests: int
    tenants: int
    apps: int = 1
    requests_per_edition: int = 20
    """An application replaces its document after this many, and a tool with every fourth."""


@dataclass(frozen=True)
class Workload:
    requests: list[Request]
    listed: list[int]
    """The start that an operator could have listed beforehand."""


def make_workload(name: str, size: Size, texts: PublicTexts, seed: int = 0) -> Workload:
    chats = islice(WORKLOADS[name](Random(f"{name} {seed}"), size, texts), size.requests)
    listed = SYSTEM_PROMPT if name == "system_prompt" else texts.platform
    return Workload(
        [(tenant, encode(render(turns))) for tenant, turns in chats],
        encode(render([("system", listed)])),
    )


def render(turns: list[tuple[str, str]]) -> str:
    messages = [{"role": role, "content": content} for role, content in turns]
    is_asking = turns[-1][0] == "user"
    return str(
        tokenizer().apply_chat_template(messages, tokenize=False, add_generation_prompt=is_asking)
    )


def encode(text: str) -> list[int]:
    return list(tokenizer().encode(text, add_special_tokens=False, verbose=False))


def _single_request(draw: Random, size: Size, texts: PublicTexts) -> _Chats:
    for tenant in _tenants(draw, size):
        yield tenant, [("user", _private_question(draw, texts))]


def _multi_turn(draw: Random, size: Size, texts: PublicTexts) -> _Chats:
    """Each chat opens with personal data. The replies are stand-in text."""
    arrivals = _tenants(draw, size)
    while True:
        tenants = list(islice(arrivals, CONCURRENCY))
        chats = [[("user", _private_question(draw, texts))] for _ in tenants]
        for _ in range(_TURNS_PER_CHAT):
            for tenant, chat in zip(tenants, chats, strict=True):
                yield tenant, list(chat)
                reply = draw.choice(texts.documents)[:200]
                chat += [("assistant", reply), ("user", draw.choice(texts.questions))]


def _system_prompt(draw: Random, size: Size, texts: PublicTexts) -> _Chats:
    for tenant in _tenants(draw, size):
        yield tenant, [("system", SYSTEM_PROMPT), ("user", _private_question(draw, texts))]


def _changing(draw: Random, size: Size, texts: PublicTexts) -> _Chats:
    """A platform's preamble, an application's tools and its document. Each tenant has one app."""
    popularity = [1 / rank for rank in range(1, size.apps + 1)]
    app_of = defaultdict[str, int](lambda: draw.choices(range(size.apps), popularity)[0])
    tools = [draw.sample(texts.tools, _TOOLS_PER_APP) for _ in popularity]
    counters, documents = [count() for _ in popularity], [""] * size.apps
    for tenant in _tenants(draw, size):
        app = app_of[tenant]
        edition, age = divmod(next(counters[app]), size.requests_per_edition)
        if age == 0:
            documents[app] = f"Reference, edition {edition + 1}:\n{draw.choice(texts.documents)}"
            if edition % 4 == 3:
                tools[app][-1] = draw.choice([t for t in texts.tools if t not in tools[app]])
        system = "\n\n".join([texts.platform, "Tools:", *tools[app], documents[app]])
        yield tenant, [("system", system), ("user", _private_question(draw, texts))]


def _tenants(draw: Random, size: Size) -> Iterator[str]:
    while True:
        yield from (f"tenant {n}" for n in draw.sample(range(size.tenants), CONCURRENCY))


def _private_question(draw: Random, texts: PublicTexts) -> str:
    frame = draw.choice(_SECRETS)
    return f"{frame.sentence(frame.value(draw))} {draw.choice(texts.questions)}"


WORKLOADS: dict[str, Callable[[Random, Size, PublicTexts], _Chats]] = {
    "single_request": _single_request,
    "multi_turn": _multi_turn,
    "system_prompt": _system_prompt,
    "changing": _changing,
}
