"""Gives columns their meaning: a number, a category, a weight. Casting and validation happen here, once."""

import contextlib
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from apportion.database.session import Session
from apportion.database.templates import identifier, list_literal, literal, render
from apportion.errors import InvalidDataError, QueryError, unknown
from apportion.source import numbers
from apportion.source.options import ReadOptions
from apportion.source.table import ORDINAL, POSITION, Table, date_parts, find_column

_FLOATS = {"FLOAT": 24, "DOUBLE": 53}  # And the bits of a whole number that each holds exactly.


@dataclass(frozen=True)
class Column:
    sql: str
    type: str

    @property
    def is_float(self) -> bool:
        return self.type in _FLOATS

    @property
    def is_numeric(self) -> bool:
        return self.is_float or re.fullmatch(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|DECIMAL\(.*\)", self.type) is not None

    @property
    def is_zoned(self) -> bool:
        return self.type.startswith("TIMESTAMP") and ("TZ" in self.type or "ZONE" in self.type)

    @property
    def has_extent(self) -> bool:
        """Statistics leave a float's NaN out."""
        return self.kind is not None and not self.is_float

    @property
    def widest(self) -> str:
        """The type in which arithmetic on it neither overflows nor rounds early. Whole numbers stay whole."""
        if not self.is_numeric:
            return self.type
        return "HUGEINT" if "INT" in self.type and self.type != "UHUGEINT" else "DOUBLE"

    @property
    def kind(self) -> str | None:
        """The type that all numbers, all booleans or all times can be read as."""
        if self.type.startswith(("TIMESTAMP", "DATE")):
            return "TIMESTAMPTZ" if self.is_zoned else "TIMESTAMP"
        return "DOUBLE" if self.is_numeric else "BOOLEAN" if self.type == "BOOLEAN" else None

    @property
    def text(self) -> str:
        """The value as text that is the same for 1, 1.0 and '1', for a date and its midnight, and in any time zone."""
        if self.type.startswith("TIMESTAMP"):
            return render("values.time_as_text", value=self.sql, type=self.type, zoned=self.is_zoned)
        if self.type.startswith("DECIMAL") and not self.type.endswith(",0)"):
            return render("values.number_as_text", value=f"CAST({self.sql} AS DOUBLE)")
        if self.is_float:
            return render("values.number_as_text", value=self.sql)
        return self.sql if self.type == "VARCHAR" else f"CAST({self.sql} AS VARCHAR)"


@dataclass(frozen=True)
class Check:
    """A rule that SQL enforces as it reads; once it has failed, Python counts the rows that break it."""

    broken: str
    shown: str
    problem: str
    remedy: str

    @property
    def message(self) -> str:
        return f"{self.problem}. {self.remedy}"


class Extent(NamedTuple):
    lowest: Any
    highest: Any
    missing: int
    rows: int


class Source:
    def __init__(
        self,
        session: Session,
        table: Table,
        options: ReadOptions,
        reference_types: Mapping[str, str],
        *,
        readable: bool = True,
        portable: bool = False,
    ) -> None:
        self.session, self.table, self.options = session, table, options
        self.reference_types = reference_types
        self.readable = readable
        """False for a table that exists only where the exported query will run."""
        self.portable = portable
        """The SQL will run again on other rows, so it may assume nothing that merely holds for these."""
        self.row_count = 0
        self.types_read: dict[str, str] = {}
        self._checks: list[Check] = []
        self._notations: dict[str, tuple[str, str | None]] = {}
        self._extents: dict[Column, Extent] = {}

    @property
    def position(self) -> str:
        if self.is_reordered:
            return POSITION
        # Parquet numbers its own rows, on every thread. A window does so on one.
        if self.portable or not self.table.has_statistics or self.has("file_row_number") or self.has("file_index"):
            return "row_number() OVER () - 1"
        if self.table.parquet_files == 1:
            return "file_row_number"
        sizes = dict(self.inspect("file_sizes"))
        starts = itertools.accumulate((sizes.get(index, 0) for index in range(self.table.parquet_files)), initial=0)
        return f"{list_literal(list(starts), 'BIGINT')}[CAST(file_index AS BIGINT) + 1] + file_row_number"

    @property
    def is_reordered(self) -> bool:
        """A scan may not give the rows in source order."""
        return POSITION in self.table.types

    @property
    def names(self) -> list[str]:
        return [name for name in self.table.types if name not in (POSITION, ORDINAL)]

    def has(self, name: str) -> bool:
        return find_column(name, self.table.types) is not None

    def inspect(self, question: str, **context: Any) -> list[tuple[Any, ...]]:
        """Ask one of the questions of sql/source/inspect.sql.jinja about the rows."""
        if not self.readable:
            return []
        return self.session.fetch(render(f"source/inspect.{question}", table=self.table.sql, **context))

    def check(self, value: str, broken: str, shown: str, problem: str, remedy: str) -> str:
        self._checks.append(check := Check(broken, shown, problem, remedy))
        return render("values.checked", value=value, broken=broken, message=check.message)

    def present(self, value: str, shown: str, problem: str, remedy: str, needed: str = "true") -> str:
        """A check that a value is not NULL, which works the value out only once."""
        self._checks.append(check := Check(f"{value} IS NULL AND {needed}", shown, problem, remedy))
        return render("values.present", value=value, needed=needed, message=check.message)

    def diagnose(self) -> InvalidDataError | None:
        """Once a query has failed: the first check that some row breaks, with a count and an example."""
        for check in dict.fromkeys(self._checks):
            with contextlib.suppress(QueryError):  # The file itself may be at fault.
                ((count, example),) = self.inspect("offenders", broken=check.broken, shown=check.shown)
                if count:
                    example = "a missing value" if example is None else repr(example)
                    rows = "1 row" if count == 1 else f"{count:,} rows"
                    return InvalidDataError(f"{check.problem} in {rows}, such as {example}. {check.remedy}")
        return None

    def raw(self, name: str) -> Column:
        """The column as stored, but for NaN, which is missing."""
        found = find_column(name, self.table.types)
        if found is None and (parts := date_parts(name)):
            return Column(render("source/read.from_parts", parts=[self.raw(part).sql for part in parts]), "TIMESTAMP")
        if found is None:
            raise unknown("column", name, self.names)
        column = Column(identifier(found), self.table.types[found])
        self.types_read.setdefault(name, column.type)
        if column.is_float:
            return Column(render("values.nan_as_null", value=column.sql), column.type)
        if column.type == "INTERVAL":
            return Column(f"epoch({column.sql})", "DOUBLE")
        if column.type == "BIGNUM":
            return Column(f"CAST({column.sql} AS DOUBLE)", "DOUBLE")
        if column.type.startswith("ENUM") or "NULL" in column.type or (column.type == "VARCHAR" and not self.readable):
            column = Column(f"CAST({column.sql} AS VARCHAR)", "VARCHAR")
        if column.type == "VARCHAR" and self.portable:  # Where it runs, default_collation may merge categories.
            return Column(f'({column.sql} COLLATE "binary")', "VARCHAR")
        return column

    def extent(self, column: Column, *others: Column) -> Extent | None:
        """Of a column of integers or times, where statistics tell. The `others` will be asked for too."""
        if not self.table.has_statistics or self.portable or not column.has_extent:
            return None
        if column not in self._extents:
            columns = [one for one in (column, *others) if one.has_extent]
            (found,) = self.inspect("extents", columns=columns)
            self._extents |= {one: Extent(*found[4 * at : 4 * at + 4]) for at, one in enumerate(columns)}
        return self._extents[column]

    def count_rows(self, time: str | None) -> int:
        """The extent of the times will be asked for anyway, and comes with a count."""
        extent = self.extent(self.raw(time)) if time else None
        self.row_count = extent.rows if extent else sum(count for (count,) in self.inspect("row_count"))
        return self.row_count

    def _stored(self, name: str) -> str:
        return identifier(find_column(name, self.table.types) or name)

    def _is_stored_as_float(self, name: str) -> bool:
        return self.raw(name).is_float and self.table.types[find_column(name, self.table.types) or name] in _FLOATS

    def has_nan(self, name: str) -> bool:
        hidden = f"{self._stored(name)} IS NOT NULL AND {self.raw(name).sql} IS NULL"
        return self._is_stored_as_float(name) and not self._never(hidden)

    def is_untyped(self, name: str) -> bool:
        return find_column(name, self.table.types) in self.table.untyped

    def _parse_number(self, name: str, text: str) -> str:
        if name not in self._notations:
            point = (
                self.options.decimal_separator
                or (self.table.decimal_hint if self.is_untyped(name) else None)
                or numbers.decimal_separator(name, [value for (value,) in self.inspect("punctuated", column=text)])
            )
            amounts = self.inspect("first_matching", column=text, pattern=numbers.CURRENCY)
            self._notations[name] = point, numbers.currency_of(amounts[0][0]) if amounts else None
        return numbers.parse_sql(text, *self._notations[name])

    def number(self, name: str) -> str:
        column = self.raw(name)
        if column.type == "DOUBLE" and self.readable:
            return column.sql
        if column.is_numeric or column.type == "BOOLEAN":
            return f"CAST({column.sql} AS DOUBLE)"
        if column.type != "VARCHAR":
            raise InvalidDataError(
                f"Column {name!r} is {column.type}, and a number is needed. Cast it, or name another."
            )
        self.types_read[name] = "DOUBLE" if self.is_untyped(name) else column.type
        return self.present(
            self._parse_number(name, column.sql),
            column.sql,
            f"Column {name!r} has text that is not a number",
            "Correct it, leave the cell empty, or set decimal_separator.",
            needed=render("values.is_stated", text=column.sql, words=numbers.MISSING_WORDS),
        )

    def sort_key(self, name: str) -> str:
        """A number that may be NaN. Floats stay as stored: 32 bits sort faster, and a dictionary groups faster."""
        if self._is_stored_as_float(name) and self.readable:
            return self._stored(name)
        return self.number(name)

    def bounded(self, name: str, lowest: float, highest: float, problem: str, remedy: str, *, needed: bool) -> str:
        """A number that must lie in a range, and, if `needed`, be there."""
        value = self.number(name)
        broken = f"NOT coalesce({value} BETWEEN {literal(lowest)} AND {literal(highest)}, {literal(not needed)})"
        return self.check(value, broken, value, problem, remedy)

    def _never(self, condition: str) -> bool:
        return not self.inspect("any_row", condition=condition)

    def natural(self, name: str, *, verbatim: bool = False) -> Column:
        """The column in its own type, or in the reference's if it holds the same kind of values in another."""
        column, before = self.raw(name), Column("", self.reference_types.get(name, ""))
        if self.is_untyped(name) and before.type != "VARCHAR":
            column = self._inferred(name, column.sql, verbatim and not before.is_float)
            self.types_read[name] = column.type
        if before.kind not in (None, column.kind):
            converted = Column(f"TRY_CAST({column.text} AS {before.kind})", before.kind)
            if before.kind == "DOUBLE" and column.type == "BOOLEAN":
                return Column(f"CAST({column.sql} AS TINYINT)", "TINYINT")
            if before.kind != "DOUBLE" and self._never(f"{converted.sql} IS NULL AND {column.sql} IS NOT NULL"):
                return converted
        return column

    def _inferred(self, name: str, text: str, verbatim: bool) -> Column:
        """The type of a text file's column. With `verbatim`, text is converted only if that could be undone."""
        # The first values rule most types out, and the rest of the column then has to confirm only one.
        first = [value for (value,) in self.inspect("first_stated", column=text, words=numbers.MISSING_WORDS)]
        stated = render("values.is_stated", text=text, words=numbers.MISSING_WORDS)
        if (
            first
            and set(map(str.lower, first)) <= {"true", "false"}
            and self._never(f"lower({text}) NOT IN ('true', 'false') AND {stated}")
        ):
            return Column(f"TRY_CAST({text} AS BOOLEAN)", "BOOLEAN")
        if not all(map(numbers.may_be_number, first)):
            return Column(text, "VARCHAR")
        exact = "BIGINT" if all(value.lstrip("-").isdigit() for value in first) else "DOUBLE" if verbatim else None
        if exact and self._never(render("values.changes_as", text=text, type=exact)):
            return Column(f"CAST({text} AS {exact})", exact)
        padded = f"({text} >= '00' AND {text} < '0:')"  # A leading zero makes it a code.
        if not verbatim and self._never(f"{padded} OR ({self._parse_number(name, text)} IS NULL AND {stated})"):
            return Column(self.number(name), "DOUBLE")
        return Column(text, "VARCHAR")

    def exact_key(self, name: str, what: str) -> Column:
        """An identifier to join by. A large float stands for many whole numbers, and would match the wrong one."""
        column = self.natural(name, verbatim=True)
        if not column.is_float:
            return column
        bits = _FLOATS[column.type]
        rounded = f"abs({column.sql}) >= {2**bits}"
        problem = f"The identifier {name!r} of the {what} has lost digits as a float of 2^{bits} or more"
        checked = self.check(column.sql, rounded, column.sql, problem, "Store identifiers as integers or text.")
        if not self._never(rounded):
            raise self.diagnose() or InvalidDataError(self._checks[-1].message)
        return Column(checked, column.type)

    def require_unique(self, name: str, what: str = "data") -> bool:
        """Identifiers lead back to rows, so each must name exactly one. Returns whether they rise."""
        column = self.natural(name, verbatim=True).sql
        # Rising identifiers, the usual kind, are proved unique without a sort.
        if not self.inspect("first_not_rising", column=column, strictly=True):
            return True
        ((missing, repeats, example),) = self.inspect("repeats", column=column)
        if missing:
            raise InvalidDataError(
                f"The identifier {name!r} is missing in {missing:,} rows of the {what}. Fill it in, or name another."
            )
        if repeats:
            raise InvalidDataError(
                f"The identifier {name!r} is repeated in {repeats:,} rows of the {what}, such as {example!r}. "
                "Remove the repeats, or name a column that is unique."
            )
        return False
