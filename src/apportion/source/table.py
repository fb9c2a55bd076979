"""What every kind of input is turned into, before its columns are given meaning."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

POSITION = "apportion_position"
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
    found = {find_column(name, columns) for name in wanted}
    return [column for column in columns if column in found] or list(columns)[:1]
