"""Invented technical words. They are as odd as names and secrets are, and harmless."""

import random
import re
from collections.abc import Callable, Sequence

_PREFIXES = ("Py", "Open", "Auto", "Deep", "Fast", "Super", "Lang", "Neo", "Micro", "Hyper", "i")
_SUFFIXES = ("ly", "ify", "io", "r", "ee", "ix", "AI", "DB", "ML", "JS", "GPT", "Hub", "Kit", "Lab")
_TYPES = ("u8", "u64", "i32", "f64", "utf8", "html5", "sha256", "base64", "x86", "v2", "l10n")
_DOMAINS = ("com", "com", "com", "org", "io", "dev", "ai", "sh", "net", "app", "co.uk", "edu")
_HOSTS = ("", "", "www.", "docs.", "api.", "app.", "chat.", "cdn.", "blog.", "help.")


def mistyped(word: str, rng: random.Random) -> str:
    """With a letter dropped or doubled, or two swapped."""
    at = rng.randrange(1, len(word) - 1)
    one, other = word[at], word[at + 1]
    return word[:at] + rng.choice((other, one + one + other, other + one)) + word[at + 2 :]


class Jargon:
    def __init__(self, rng: random.Random, term: Callable[[], str], things: Sequence[str]) -> None:
        self._rng = rng
        self._term = term
        self._things = [thing for thing in things if re.fullmatch("[A-Za-z]+", thing)]

    def tool(self) -> str:
        term, other = self._term(), self._term()
        return self._one(
            term.title() + other.title(),
            self._one(term, term.title()) + other,
            self._one(*_PREFIXES) + self._one(term, term.title(), term[:4].upper()),
            term[: self._rng.randint(4, 8)].title() + self._one(*_SUFFIXES),
            self._one(*self._things),
            f"{self._one(*self._things).lower()}-{term}",
        )

    def identifier(self) -> str:
        words = [self._term() for _ in range(self._rng.randint(1, 3))]
        words.append(self._one(self._term(), self._term(), self._term(), self._one(*_TYPES)))
        joined = self._one("_", "_", "-", ".").join(words)
        camel = words[0] + "".join(word.title() for word in words[1:])
        dated = f"{words[0].upper()}_{self._rng.randint(2005, 2030)}"
        return self._one(joined, joined, joined, camel, camel, "_".join(words).upper(), dated)

    def acronym(self) -> str:
        letters = "".join(self._term()[0] for _ in range(self._rng.randint(2, 5))).upper()
        mixed = letters[0] + self._one("o", "a", "2", "&", "/") + letters[1:3]
        return self._one(letters, letters, f"{letters}s", mixed, f"{letters}-{self._term()}")

    def symbol(self) -> str:
        """A class, a method or a tool, with the clipped words and acronyms that code has."""

        def part() -> str:
            term = self._term().title()
            return self._one(term, term, term, term[: self._rng.randint(3, 4)], term[:3].upper())

        name = "".join(part() for _ in range(self._rng.randint(2, 4)))
        method = self._term() + self._one(part(), part() + part(), f"_{self._term()}")
        day = f"{self._rng.randint(2015, 2030)}{self._rng.randint(1, 12):02}15"
        return self._one(
            name,
            f"{name}.{method}",
            f"{self._term()}_{method}",
            f"mcp__{self.tool().lower()}__{method}",
            f"{self._term()}-{self._term()}{self._one('_', '-')}{day}",
        )

    def site(self) -> str:
        return f"{self._one(*_HOSTS)}{self.tool().lower()}.{self._one(*_DOMAINS)}"

    def link(self) -> str:
        slug = "-".join(self._term() for _ in range(self._rng.randint(1, 5)))
        number = self._rng.randint(1, 20)
        return self._one("https://", "https://", "https://", "http://", "") + self._one(
            f"{self.site()}/{slug}{self._one('', '/', '.html', '.pdf', '.png')}",
            f"{self.site()}/{self._term()}/{self._rng.randint(2005, 2030)}/{number:02}/{slug}",
            f"{self.site()}/v{number}/{self.identifier()}?{self._term()}={self._term()}",
            f"{self.site()}/{slug}@{number}#{self._term()}",
            f"github.com/{self.tool()}/{slug}{self._one('', '.git', '/blob/main/README.md')}",
            f"en.wikipedia.org/wiki/{slug.replace('-', '_').capitalize()}",
        )

    def number(self) -> str:
        port = self._rng.randint(1024, 9999)
        sizes = (2 ** self._rng.randint(8, 24), self._rng.randint(1, 99) * 10_000)
        return self._one(*map(str, sizes), str(port), f"{port}-{port + 20}")

    def _one(self, *options: str) -> str:
        return self._rng.choice(options)
