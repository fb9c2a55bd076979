"""What every kind of input is turned into, before its columns are given meaning."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from apportion.database.templates import identifier

ORDINAL = "apportion_ordinal"
"""A row's place in order of time, where Spark has worked that out."""
POSITION = "apportion_position"
DATE_FOLDERS = "year/month/day"
_FEW_FILES = 50  # Beyond this, opening every file again costs more than their statistics save.


@dataclass(frozen=True)
class Table:
    sql: str
    """Anything that can follow FROM."""
    types: dict[str, str]
    untyped: frozenset[str] = frozenset()
    """Columns of text files, whose type is whatever their values turn out to be."""
    decimal_hint: str | None = None
    """The decimal separator that the file as a whole suggests."""
    parquet_files: int = 0
    """How many, if `sql` reads them as they are."""

    @property
    def has_statistics(self) -> bool:
        """A column's minimum, maximum and count are known without reading it."""
        return 0 < self.parquet_files <= _FEW_FILES


def quote_table_name(name: str) -> str:
    return ".".join(identifier(part.strip('"')) for part in name.split("."))


def date_parts(name: str) -> list[str]:
    """The columns that a time such as "year/month/day" is made of. The day may be left out, or an hour may follow."""
    return name.split("/") if re.fullmatch(r"(\w*year|y|yr|yyyy)(/\w+){1,3}", name, re.IGNORECASE) else []


def with_date_parts(names: Iterable[str]) -> list[str]:
    return [one for name in names for one in (name, *date_parts(name))]


def fold(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column that a name means: itself, or failing that the only one that differs in letter case or spacing."""
    if name in columns:
        return name
    alike = [column for column in columns if fold(column) == fold(name)]
    # DuckDB renames the second of two columns that differ only in case.
    if alike and f"{name}_1" in columns:
        return f"{name}_1"
    return alike[0] if len(alike) == 1 else None


def narrow(columns: Collection[str], wanted: Iterable[str] | None) -> list[str]:
    """The columns worth copying. If one is absent there will be an error, and the rest are its suggestions."""
    if wanted is None:
        return list(columns)
    found = {find_column(name, columns) for name in with_date_parts(wanted)}
    return [column for column in columns if column in found] or list(columns)[:1]
