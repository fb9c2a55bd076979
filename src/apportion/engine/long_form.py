"""Turns formulas, one a component, into columns of a table with one row a component."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

_SUM_OR_STRING = re.compile(r"'(?:[^']|'')*'|\b([a-z_]+_\d+)\b")


@dataclass
class LongForm:
    lists: dict[tuple[str, ...], str] = field(default_factory=dict)
    """What is unnested, and under which name."""
    fields: dict[str, str] = field(default_factory=dict)
    """The columns, as SQL over those names."""

    def add(self, name: str, formulas: Sequence[str | None], kind: str) -> None:
        """Formulas that differ only in their sums are planned once, over those sums unnested."""
        typed = [f"CAST({formula or 'NULL'} AS {kind})" for formula in formulas or [None]]
        if len({_SUM_OR_STRING.sub(lambda word: "?" if word[1] else word[0], formula) for formula in typed}) > 1:
            self.fields[name] = self._unnested(tuple(typed))
            return
        places = zip(*(filter(None, _SUM_OR_STRING.findall(formula)) for formula in typed), strict=True)
        self.fields[name] = _SUM_OR_STRING.sub(
            lambda word: self._unnested(next(places)) if word[1] else word[0], typed[0]
        )

    def _unnested(self, values: tuple[str, ...]) -> str:
        return self.lists.setdefault(values, f"term_{len(self.lists)}")
