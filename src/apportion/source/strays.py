"""Refuses the rows of a CSV file that are not data: totals, units and footnotes.

They sit at the edges of a table, so the first and last rows are judged beside their neighbours, and the whole file is
read only to confirm a sum.
"""

import csv
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from apportion.database.session import Session
from apportion.database.templates import identifier, render
from apportion.errors import InvalidDataError
from apportion.source import numbers
from apportion.source.delimited import CsvLayout, Row, last_rows, open_text
from apportion.source.files import path_list

# Python and DuckDB both run this one.
_LABEL = (
    r"(?i)((\S+ )?((sub-?)?total(s|e|es)?|(zwischen|gesamt)?summe|gesamt|totaal)( \S+){0,2}"
    r"|sum|suma|mean|average|avg|overall|all) ?:?"
)
_TOTALS = "a row of totals"
_FEW_TERMS = 4  # With fewer, a value equals the sum of the others by chance: 1, 2, 3.
_IN_BODY = "The CSV file has a row of totals among its data. Remove it."


class StrayRowError(InvalidDataError):
    """No other way of reading the file would help."""


def _is_stated(cell: str) -> bool:
    return cell.lower() not in numbers.MISSING_WORDS


def _has_figure(cell: str) -> bool:
    """As numbers and dates do, and units such as m2 do not."""
    return re.match(r"\W*\d", cell) is not None or cell.lower().lstrip("+-") in ("inf", "infinity")


def _refusal(path: Path, layout: CsvLayout, what: str, is_it: Callable[[Row], bool]) -> StrayRowError | None:
    with open_text(path, "utf-8-sig") as file:
        reader = csv.reader(file, delimiter=layout.delimiter)
        for number, row in enumerate(reader):
            if number > layout.skip and is_it([cell.strip() for cell in row]):
                return StrayRowError(
                    f"{path}, line {reader.line_num}, is {what} and not data: {layout.delimiter.join(row)[:80]!r}. "
                    "Remove that line and any like it."
                )
    return None


class _Edge:
    """One row beside the stated cells of each column in the rows around it."""

    def __init__(self, row: Row, others: Sequence[Row], point: str) -> None:
        self.row, self.others, self.point = row, others, point
        self.stated = [at for at, cell in enumerate(row) if _is_stated(cell)]

    def column(self, at: int) -> list[str]:
        return [other[at] for other in self.others if _is_stated(other[at])]

    def holds_figures(self, at: int) -> bool:
        return bool(cells := self.column(at)) and all(map(_has_figure, cells))

    def is_wordy(self) -> bool:
        """It has new words where the other rows have figures, and nothing that they would have."""
        if any(_has_figure(self.row[at]) or self.row[at] in self.column(at) for at in self.stated):
            return False
        misplaced = sum(map(self.holds_figures, self.stated))
        return misplaced > 1 or (misplaced == 1 and not any(re.search(r"\d\d", cell) for cell in self.row[1:]))

    def label(self) -> int | None:
        """Where it has a word for a total that no other row has."""
        labels = (at for at in self.stated if re.fullmatch(_LABEL, self.row[at]))
        return next((at for at in labels if self.row[at] not in self.column(at)), None)

    def is_labelled_total(self) -> bool:
        """A category may well be called Total or Average, so the word alone is not enough."""
        if (at := self.label()) is None or at != self.stated[0]:
            return False
        return self.holds_figures(at) or self._has_gaps()

    def _has_gaps(self) -> bool:
        full = (place for place in range(len(self.row)) if len(self.column(place)) == len(self.others))
        return any(not self.row[place] for place in full)

    def amounts(self) -> dict[int, float]:
        return {at: value for at in self.stated if (value := numbers.read(self.row[at], self.point)) is not None}

    def stands_out(self, at: int, value: float) -> bool:
        around = [abs(numbers.read(cell, self.point) or 0) for cell in self.column(at)]
        return sum(map(bool, around)) >= _FEW_TERMS and abs(value) > 1.5 * max(around)

    def sums_up(self, session: Session, path: Path, layout: CsvLayout) -> bool:
        """Its numbers are the sums of their columns: one if it has a label, and otherwise half of them."""
        amounts, labelled = self.amounts(), self.label() is not None
        suspects = [at for at, value in amounts.items() if labelled or self.stands_out(at, value)]
        if not suspects or (not labelled and 2 * len(suspects) < len(amounts) - 1):
            return False
        table = render("source/read.csv", runs=[(layout, path_list([path]))], numbers=(), named=False, guard=None)
        values = [
            numbers.parse_sql(identifier(layout.columns[at]), self.point, numbers.currency_of(self.row[at]))
            for at in amounts
        ]
        ((totals, counts),) = session.fetch(render("source/inspect.totals", table=f"({table})", columns=values))
        agreeing = 0
        for (at, value), total, count in zip(amounts.items(), totals, counts, strict=True):
            if value in (0, 1) or self.row[at] in self.column(at):  # A flag or a constant agrees by chance.
                continue
            rest = (total or 0) - value
            candidates = [rest, rest / max(count - 1, 1)] if labelled and not value.is_integer() else [rest]
            # A spreadsheet adds up first and rounds afterwards.
            agreeing += any(math.isclose(value, one, rel_tol=1e-3) for one in candidates)
        return agreeing >= (1 if labelled else len(amounts) / 2)


def refuse_at_edges(session: Session, path: Path, layout: CsvLayout, point: str) -> None:
    rows = [row for row in (*layout.head, *last_rows(path, layout)) if len(row) == len(layout.columns) and any(row)]
    if len(rows) < 3:
        return
    # The last three, since a total may have a mean or a footnote below it.
    for at in dict.fromkeys([0, *range(max(len(rows) - 3, 0), len(rows))]):
        edge = _Edge(rows[at], rows[1:-3] if len(rows) > 8 else rows[:at] + rows[at + 1 :], point)
        if edge.is_wordy():
            what = "a row of units or notes"
        elif edge.is_labelled_total() or edge.sums_up(session, path, layout):
            what = _TOTALS
        else:
            continue
        if error := _refusal(path, layout, what, rows[at].__eq__):
            raise error


def guard(layouts: Sequence[CsvLayout], typed: Collection[str]) -> str | None:
    """A check for the rows between, and for files to come: a first column of numbers or dates holds no label."""
    name = layouts[0].columns[0]
    cells = [row[0] for layout in layouts for row in layout.head[:5] if row and _is_stated(row[0])]
    alike = all(layout.columns[0] == name for layout in layouts)
    figures = cells and all(re.fullmatch(r"[-+]?\d[-\d.,/: TZ+]*", cell) for cell in cells)
    if not alike or not figures or name.lower() in typed:
        return None
    return render("source/read.no_label", text=identifier(name), pattern=_LABEL, message=_IN_BODY)


def find_in_body(layouts: Iterable[tuple[Path, CsvLayout | None]]) -> StrayRowError | None:
    """The line that `guard` stopped at."""
    errors = (
        _refusal(path, layout, _TOTALS, lambda row: bool(row and re.fullmatch(_LABEL, row[0])))
        for path, layout in layouts
        if layout
    )
    return next(filter(None, errors), None)
