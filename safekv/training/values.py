"""Invented values for the slots of a phrase: private ones with a label, harmless ones without."""

import base64
import random
import re
import string
import unicodedata
import uuid
from collections.abc import Callable, Sequence
from datetime import date, timedelta

from faker import Faker
from faker.providers.address.it_IT import Provider as ItalianAddresses

from safekv.training.example import Example
from safekv.training.jargon import Jargon
from tiers.classifier.encoder.public_names import read_names

LOCALES = {
    "en": ("en_US", "en_US", "en_GB", "en_IN", "en_CA", "en_AU"),
    "fr": ("fr_FR", "fr_FR", "fr_CA", "fr_CH"),
    "de": ("de_DE", "de_DE", "de_AT", "de_CH"),
    "it": ("it_IT",),
    "es": ("es_ES", "es_ES", "es_MX", "es_CO"),
    "zh": ("zh_CN", "zh_CN", "zh_CN", "zh_TW"),
}
_ABROAD = """en_US en_IE en_NZ en_IN en_PK en_KE yo_NG ig_NG zu_ZA sw fr_FR de_DE it_IT es_ES pt_BR
    pt_PT nl_NL sv_SE no_NO da_DK fi_FI is_IS pl_PL cs_CZ hu_HU hr_HR sl_SI ro_RO tr_TR et_EE lt_LT
    id_ID vi_VN uz_UZ""".split()  # noqa: SIM905
_ALNUM = string.ascii_letters + string.digits
_CAPITALS = string.ascii_uppercase + string.digits
_HEX = "0123456789abcdef"
_KEY_PREFIXES = """sk- sk-proj- sk_live_ pk_live_ ghp_ glpat- xoxb- AKIA AIza hf_ npm_ SG. key- tok_
    api_ pat_ whsec_ shpat_ dop_v1_ ya29. secret_ eyJhbGciOi""".split()  # noqa: SIM905
_ID_MASKS = """######## ######### ########## ####### ###### ############ ?######## ??#######
    ###-##-#### ##-####### ???-###### ??-####-##### ####-####-#### ###_###_### ??_##_##_##_?
    ########? ?#######? ???######## ?###-####-#### ##.###.###-# ###/####/#### ??#?#??## ??-######
    #_##_##_##_###_###_## ??????##?##?###? ####_####_#### ?##-###-###
    ?####### ###########""".split()  # noqa: SIM905
_DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_GIVEN_HAN = (
    "子梓宇浩欣怡雨诗思涵轩晨一嘉佳俊博文雅婷梦若语晓小海天明志国家振永德春秋雪月云清安宁平"
    "乐瑞泽睿哲航帆远鸿翔飞龙凤兰芝菲萱蕾琪瑶璇琳珊颖慧敏静淑惠美秀英华荣富康健伟勇毅峰岩松"
    "柏林森源江河川岚昊旭阳曦昕彦启承立成正光辉庆福祥锦绍景书墨知亦可依如心悦然宜舒婉妍娟"
)
_DATES = ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%B %d, %Y", "%d %b %Y")

# Faker takes this list from a set, so its order, and what a seed draws, differs between processes.
ItalianAddresses.cities.sort()


class Values:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._fakers: dict[str, Faker] = {}
        self._by_frequency = Faker("en_US")
        self._by_frequency.random = rng  # type: ignore[attr-defined]
        people, things = read_names("people"), read_names("things")
        # Faker has few Russian, Arabic or Asian names in Latin letters.
        self._world_names = [
            name.split() for name in people if re.fullmatch(r"\w{3,} \w{3,}", name)
        ]
        known_by_one_word = [name for name in people if " " not in name]
        places, demonyms = read_names("places"), read_names("demonyms")
        jargon = Jargon(rng, self._term, things)
        self.language = "en"
        self.vocabulary: Sequence[str] = ()
        """Lower-case words of clean text. Faker knows only the commonest thousand."""
        private: dict[str, dict[str, Callable[[], str]]] = {
            "name": {
                "name": self._name,
                "first": self._first,
                "last": self._last,
                "namesake": lambda: rng.choice(people),
                "stock_name": lambda: self._one("John", "Jane") + self._one(" Doe", " Smith"),
            },
            "contact": {
                "address": lambda: self._fake("address", 0.25).replace("\n", self._one(", ", "\n")),
                "street": lambda: self._fake("street_address", 0.25).replace("\n", " "),
                "road": lambda: self._fake("street_name", 0.25),
                "house": lambda: self._fake("building_number", 0.25),
                "unit": self._unit,
                "postcode": lambda: self._fake("postcode", 0.3),
                "email": self._email,
                "phone": self._phone,
                "user": self._user,
                "coordinates": lambda: f"{self._decimal(70, 4)}, {self._decimal(170, 4)}",
            },
            "identifier": {
                "id": self._id,
                "ssn": lambda: self._fake("ssn", 0.2),
                "card": lambda: self._grouped(self._fake("credit_card_number")),
                "iban": lambda: self._grouped(self._fake("iban", 0.5)),
                "dob": lambda: self._date(1935, 2015),
                "ip": lambda: self._fake(self._one("ipv4_public", "ipv4_public", "ipv6")),
                "mac": lambda: self._fake("mac_address"),
                "plate": lambda: self._fake("license_plate"),
                "device": lambda: self._one(self._uuid(), self._chars(_CAPITALS, 10, 17)),
            },
            "secret": {
                "password": self._password,
                "plain_password": lambda: self._term() + self._one(self._term(), self._word(), ""),
                "key": self._key,
                "mnemonic": self._mnemonic,
                "phrase": self._phrase,
                "access": self._access_code,
                "pin": lambda: self._chars(string.digits, 3, 6),
            },
        }
        harmless: dict[str, Callable[[], str]] = {
            "hero": lambda: self._first() if self.language != "zh" else self._name(),
            "herolast": self._last,
            "figure": lambda: rng.choice(people),
            "surname": lambda: rng.choice(known_by_one_word),
            "thing": lambda: rng.choice(things),
            "term": self._term,
            "Term": lambda: self._term().title(),
            "TERM": lambda: self._term().upper(),
            "place": lambda: rng.choice(places),
            "demonym": lambda: rng.choice(demonyms),
            "city": lambda: self._one(self._fake("city", 0.15), rng.choice(places)),
            "country": lambda: self._fake("country"),
            "company": lambda: self._fake("company"),
            "job": lambda: self._fake("job"),
            "word": lambda: self._fake("word"),
            "colour": lambda: self._fake("color_name"),
            "url": lambda: f"https://{jargon.site()}/{self._word()}",
            "tool": jargon.tool,
            "ident": jargon.identifier,
            "acronym": jargon.acronym,
            "symbol": jargon.symbol,
            "site": jargon.site,
            "link": jargon.link,
            "number": jargon.number,
            "file": lambda: self._faker("en_US").file_path(depth=rng.randint(1, 3)),
            "date": lambda: self._date(1990, 2035),
            "year": lambda: str(rng.randint(1700, 2030)),
            "time": lambda: f"{rng.randrange(24):02}:{rng.randrange(60):02}",
            "n": lambda: str(rng.choice((rng.randint(2, 12), rng.randint(2, 99)))),
            "big": lambda: self._one("{}", "{:,}").format(
                rng.randint(2, 950) * 10 ** rng.randint(1, 3)
            ),
            "decimal": lambda: f"{rng.uniform(-9, 99):.{rng.randint(1, 14)}f}",
            "version": lambda: ".".join(str(rng.randrange(20)) for _ in range(3)),
            "hash": lambda: self._chars(_HEX, *[rng.choice((7, 12, 32, 40, 40, 64))] * 2),
            "uuid": self._uuid,
            "long_decimal": lambda: self._decimal(rng.choice((1, 1, 99)), 8),
            "letter": lambda: self._masked("?"),
            "digits": lambda: self._chars(string.digits, 5, 10),
            "barcode": lambda: self._fake("ean13"),
            "epoch": lambda: str(rng.randrange(1_300_000_000, 1_900_000_000)),
            "reference": lambda: self._chars(_CAPITALS, 5, 8),
            "handle": self._user,
            "checksum": lambda: base64.b64encode(rng.randbytes(rng.choice((32, 48)))).decode(),
            "isbn": lambda: self._fake("isbn13"),
            "code": lambda: self._masked(self._one("?#", "??-###", "???-##", "?###", "??##")),
        }
        self._makers = {slot: (make, "") for slot, make in harmless.items()}
        for label, makers in private.items():
            self._makers |= {slot: (make, label) for slot, make in makers.items()}

    def make(self, slot: str) -> Example:
        make, label = self._makers[slot]
        return Example.labelled(make(), label) if label else Example(make())

    def _one(self, *options: str) -> str:
        return self._rng.choice(options)

    def _chars(self, alphabet: str, least: int, most: int) -> str:
        return "".join(self._rng.choices(alphabet, k=self._rng.randint(least, most)))

    def _decimal(self, bound: int, least_places: int) -> str:
        places = least_places + self._rng.randrange(9)
        return f"{self._rng.uniform(-bound, bound):.{places}f}"

    def _faker(self, locale: str) -> Faker:
        if locale not in self._fakers:
            self._fakers[locale] = Faker(locale, use_weighting=False)
            self._fakers[locale].random = self._rng  # type: ignore[attr-defined]
        return self._fakers[locale]

    def _fake(self, method: str, abroad: float = 0) -> str:
        is_abroad = self._rng.random() < (abroad / 4 if self.language == "zh" else abroad)
        locale = self._rng.choice(_ABROAD if is_abroad else LOCALES[self.language])
        return str(getattr(self._faker(locale), method)())

    def _word(self) -> str:
        return self._faker("en_US").word()

    def _term(self) -> str:
        return self._rng.choice(self.vocabulary) if self.vocabulary else self._word()

    def _phrase(self) -> str:
        makers = (self._term, self._term, self._word, lambda: self._fake("color_name").lower())
        words = [self._rng.choice(makers)() for _ in range(self._rng.randint(2, 5))]
        return self._one(" ", " ", " ", "-").join(words)

    def _mnemonic(self) -> str:
        draw = self._rng.choice((self._word, self._term))
        words = [draw() for _ in range(self._rng.choice((4, 5, 6, 8, 12, 12, 12, 24)))]
        return self._one(" ", " ", " ", " ", "-", ", ").join(words)

    def _access_code(self) -> str:
        def part() -> str:
            word = self._one(self._word(), self._term())
            digits, mixed = self._chars(string.digits, 2, 5), self._chars(_CAPITALS, 2, 5)
            return self._one(digits, digits, mixed, self._one(word, word.title(), word.upper()))

        parts = [part() for _ in range(self._rng.randint(2, 4))]
        return self._one("-", "-", "-", " ", "", "#").join(parts)

    def _part_of_name(self, method: str, abroad: float) -> str:
        """Some are two halves of real ones, so that no list of names can be learnt by heart."""
        if self.language == "en" and self._rng.random() < 0.25:
            return str(getattr(self._by_frequency, method)())
        if self.language != "zh" and self._rng.random() < 0.08:
            place = method == "last_name"
            one, other = (name[place] for name in self._rng.sample(self._world_names, 2))
            return one[: len(one) // 2] + other[len(other) // 2 :] if place else one
        name = self._fake(method, abroad)
        if self.language != "zh" and self._rng.random() < 0.12:
            other = self._fake(method, abroad)
            return name[: len(name) // 2 + 1] + other[len(other) // 2 :].lower()
        return name

    def _first(self) -> str:
        return self._part_of_name("first_name", 0.35)

    def _last(self) -> str:
        return self._part_of_name("last_name", 0.35)

    def _name(self) -> str:
        if self.language == "zh":
            if self._rng.random() < 0.4:
                # Faker has few given names.
                given = (self._rng.choice(_GIVEN_HAN) for _ in range(self._rng.choice((1, 2, 2))))
                return self._faker("zh_CN").last_name() + "".join(given)
            return self._fake("name", 0.2)
        if self._rng.random() < 0.06:
            return str(self._faker(self._one("zh_CN", "ja_JP")).romanized_name())
        form = self._rng.choices(
            ("{f} {l}", "{f} {i}. {l}", "{l}, {f}", "{f} {m} {l}", "{i}. {l}", "{f} {m}-{l}"),
            (30, 3, 1, 2, 2, 1),
        )[0]
        name = form.format(f=self._first(), l=self._last(), m=self._last(), i=self._masked("?"))
        return self._rng.choices((name, name.upper(), name.lower()), (24, 1, 1))[0]

    def _unit(self) -> str:
        kind = self._one("Apt.", "Apt", "Apartment", "Suite", "Flat", "Unit")
        return f"{kind} {self._masked(self._one('#', '##', '###', '#?', '##?'))}"

    def _user(self) -> str:
        faker = self._faker(self._rng.choice(_ABROAD))
        first, last = faker.first_name(), faker.last_name()
        parts = self._rng.choice(((first, last), (first[0], last), (self._word(), first), (last,)))
        user = self._one("", ".", "_").join(parts) + self._chars(string.digits, 0, 3)
        plain = unicodedata.normalize("NFKD", user).encode("ascii", "ignore").decode()
        return self._one(plain, plain.lower(), plain.lower()).replace(" ", "")

    def _email(self) -> str:
        domain = self._fake(self._one("free_email_domain", "domain_name"))
        if self._rng.random() < 0.1:
            at, dot = self._rng.choice(((" at ", " dot "), (" [at] ", " [dot] "), ("(at)", ".")))
            return f"{self._user()}{at}{domain}".replace(".", dot)
        return f"{self._user()}@{domain}"

    def _phone(self) -> str:
        if self.language == "en" and self._rng.random() < 0.04:
            return " ".join(self._rng.choices(_DIGIT_WORDS, k=10))
        return self._fake("phone_number", 0.3)

    def _masked(self, mask: str) -> str:
        alphabets = {"#": string.digits, "?": string.ascii_uppercase, "_": " "}
        return "".join(self._rng.choice(alphabets.get(char, char)) for char in mask)

    def _id(self) -> str:
        if self._rng.random() < 0.6:
            return self._masked(self._rng.choice(_ID_MASKS))
        letters = self._one("", self._chars("?", 1, 4), self._chars("?#", 2, 5))
        groups = [self._chars("#", 2, 4) for _ in range(self._rng.randint(0, 2))]
        parts = [letters, *groups, self._chars("#", 4, 7)]
        return self._masked(self._one("-", "-", "-", "", "", "_", "/").join(filter(None, parts)))

    def _grouped(self, value: str) -> str:
        return self._one("", "", " ", "-").join(value[n : n + 4] for n in range(0, len(value), 4))

    def _uuid(self) -> str:
        return str(uuid.UUID(int=self._rng.getrandbits(128), version=4))

    def _date(self, first_year: int, last_year: int) -> str:
        days = self._rng.randrange(365 * (last_year - first_year))
        day = date(first_year, 1, 1) + timedelta(days)
        if self.language == "zh" and self._rng.random() < 0.7:
            return f"{day.year}年{day.month}月{day.day}日"
        return day.strftime(self._rng.choice(_DATES if self.language == "en" else _DATES[:5]))

    def _password(self) -> str:
        if self._rng.random() < 0.3:
            return self._chars(_ALNUM + "!@#$%^&*_+-", 8, 20)
        words = [self._one(self._word(), self._term()) for _ in range(self._rng.randint(1, 4))]
        text = self._one("", "", "-", "_", ".").join(self._one(w, w.title()) for w in words)
        if self._rng.random() < 0.35:
            text = text.translate(str.maketrans("aeos", self._one("@30$", "4e0s", "a3o5")))
        digits = self._chars(string.digits, 0 if len(words) > 2 else 1, 4)
        return text + self._one("", "", "_", "#", "@") + digits + self._chars("!#$?*", 0, 1)

    def _key(self) -> str:
        body = self._one(
            self._chars(_ALNUM, 16, 44),
            self._chars(_ALNUM + "-_", 20, 44),
            self._chars(_CAPITALS, 16, 32),
            self._chars(_HEX, 24, 48),
            base64.b64encode(self._rng.randbytes(self._rng.randint(14, 32))).decode(),
            self._uuid(),
        )
        return self._one("", "", self._rng.choice(_KEY_PREFIXES), f"{self._word()}_") + body
