"""Reads numbers that are spelled as text."""

import re
from collections.abc import Sequence

from apportion.errors import InvalidDataError

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-")

_MARKS = ((".", ","), (",", "."))  # Of decimals, and then of thousands.
_GROUP_MARKS = " '\u00a0\u202f\u2019"
# Each pattern accepts grouped digits only in threes, so that "1,5" is never fifteen.
PATTERNS = {
    point: rf"[-+\u2212]?(\d*|[1-9]\d{{0,2}}([{mark}{_GROUP_MARKS}]\d{{3}})+)([{point}]\d*)?([eE][-+]?\d+)?".replace(
        r"\u2212", "\u2212"
    )
    for point, mark in _MARKS
}
GROUPING = {".": f"[,{_GROUP_MARKS}]", ",": f"[.{_GROUP_MARKS}]"}


def _readings(text: str) -> list[str]:
    return [point for point, pattern in PATTERNS.items() if re.fullmatch(pattern, text)]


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
