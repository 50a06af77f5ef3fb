"""Names as cells of a CSV file."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def text_cell(name: str) -> str:
    """The name, behind an apostrophe if a spreadsheet would otherwise run it as a formula."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name
