"""Reads numbers that are spelled as text."""

import re
from collections.abc import Sequence

from apportion.database.templates import render
from apportion.errors import InvalidDataError

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-")

_MARKS = ((".", ","), (",", "."))  # Of decimals, and then of thousands.
_GROUP_MARKS = " '\u00a0\u202f\u2019"
# Each pattern accepts grouped digits only in threes, so that "1,5" is never fifteen.
_PATTERNS = {
    point: rf"[-+\u2212]?(\d*|[1-9]\d{{0,2}}([{mark}{_GROUP_MARKS}]\d{{3}})+)([{point}]\d*)?([eE][-+]?\d+)?".replace(
        r"\u2212", "\u2212"
    )
    for point, mark in _MARKS
}
_GROUPING = {".": f"[,{_GROUP_MARKS}]", ",": f"[.{_GROUP_MARKS}]"}
CURRENCY = "[A-Z]{0,2}[$]|[\u00a2-\u00a5\u20a0-\u20bf]"


def _beside_digits(currency: str) -> str:
    """A currency sign before or after a number, inside or outside its minus or its brackets."""
    return f"^([-+\u2212(]?)(?:{currency})[ \u00a0\u202f]*|[ \u00a0\u202f]*(?:{currency})([)]?)$"


def currency_of(text: str) -> str | None:
    return found[0] if (found := re.search(CURRENCY, text)) else None


def _bare(text: str) -> str:
    """An amount without its currency sign. In accounts, brackets are a minus."""
    if not currency_of(text):
        return text
    return re.sub(r"^\((.*)\)$", r"-\1", re.sub(_beside_digits(CURRENCY), r"\1\2", text, count=1))


def _readings(text: str) -> list[str]:
    text = _bare(text)
    return [point for point, pattern in _PATTERNS.items() if re.fullmatch(pattern, text)]


def read(text: str, point: str) -> float | None:
    """The number that `parse_sql` gives for one cell."""
    if point not in _readings(text):
        return None
    try:
        return float(re.sub(_GROUPING[point], "", _bare(text)).replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def parse_sql(text: str, point: str, currency: str | None) -> str:
    """SQL for a number, or NULL. Only one currency is read, since amounts in two do not add up."""
    if currency:
        text = render("values.bare_amount", text=text, sign=_beside_digits(re.escape(currency)))
    return render("values.parse_number", text=text, point=point, pattern=_PATTERNS[point], grouping=_GROUPING[point])


def may_be_number(text: str) -> bool:
    return bool(_readings(text)) or text.lower().lstrip("+-") in ("inf", "infinity")


def decimal_evidence(cells: Sequence[str]) -> str | None:
    """The decimal separator of the cells that can be read only one way, if they agree."""

    def shown(point: str, mark: str) -> bool:
        telling = (cell for cell in cells if point in cell or cell.count(mark) > 1)
        return any(_readings(cell) == [point] and re.search(r"\d", cell) for cell in telling)

    found = [point for point, mark in _MARKS if shown(point, mark)]
    return found[0] if len(found) == 1 else None


def decimal_separator(column: str, samples: list[str]) -> str:
    """The decimal separator of a column, from its values that hold a point or a comma."""
    settled = decimal_evidence(samples)
    doubtful = next((sample for sample in samples if "," in sample and len(_readings(sample)) == 2), None)
    if settled is None and doubtful:
        raise InvalidDataError(
            f"Column {column!r} has numbers such as {doubtful!r}, where the comma could mark decimals or thousands. "
            "Say which with decimal_separator=',' or decimal_separator='.'."
        )
    return settled or "."
