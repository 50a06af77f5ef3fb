"""What can name a tenant, a group or a user."""

import unicodedata

MAX_NAME_LENGTH = 256


def is_name(name: object) -> bool:
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
        return False
    # Persian, Indic scripts and emoji are spelled with joiners.
    visible = name.replace("\u200c", "").replace("\u200d", "")
    return bool(visible) and visible.isprintable()


def clean_name(typed: str) -> str:
    """A name that the operator typed, without the spaces around it."""
    if not is_name(name := typed.strip()):
        raise ValueError(f"a name has 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def fold(name: str) -> str:
    """Equal for names that differ only in case, spacing, joiners or Unicode form."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return "".join(one for one in letters if unicodedata.category(one) not in ("Zs", "Cf"))
