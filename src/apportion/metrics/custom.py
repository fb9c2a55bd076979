"""Metrics that users define."""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from apportion.database.session import Session
from apportion.database.templates import literal
from apportion.errors import InvalidArgumentsError, choose, require
from apportion.metrics.classification import CELLS
from apportion.metrics.shapes import PREDICTIONS, Additive, Range
from apportion.options import check_options

_PREFIX = "SELECT ("


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _compared(tree: Any) -> set[int]:
    """Where columns are only compared. There they keep their type: a 32-bit 0.7 is meant to reach 0.7."""
    kinds = ("COMPARE_", "OPERATOR_IS_")
    comparisons = (node for node in _nodes(tree) if str(node.get("type")).startswith(kinds))
    operands = (one for node in comparisons for one in (*node.values(), *node.get("children", ())))
    return {one["query_location"] for one in operands if isinstance(one, dict) and one.get("class") == "COLUMN_REF"}


@dataclass(frozen=True)
class Metric:
    """A metric from SQL expressions over a row's columns, or over its cells `tp`, `fp`, `fn` and `tn`.

    Give one of `mean`, `total`, or `numerator` with `denominator`. `direction` is "higher" or "lower", whichever is
    better, and `range` clips thresholds and confidence boundaries.
    """

    name: str
    _: KW_ONLY
    mean: str | None = None
    total: str | None = None
    numerator: str | None = None
    denominator: str | None = None
    range: Range = (None, None)
    direction: str | None = None

    def __post_init__(self) -> None:
        check_options(self)
        require(self.name, "A Metric needs a name.")
        shapes = [self.mean, self.total, self.numerator or self.denominator]
        require(
            sum(map(bool, shapes)) == 1 and bool(self.numerator) == bool(self.denominator),
            f"Metric {self.name!r} needs exactly one of mean=, total=, or numerator= with denominator=.",
        )
        choose("direction", self.direction, ("higher", "lower", None))
        require(len(self.range) == 2, f"The range of metric {self.name!r} must be (lowest, highest); None is no limit.")
        object.__setattr__(self, "range", tuple(self.range))
        self.names  # noqa: B018 (parse now, so that a mistake shows where it was made)

    def invalid(self, reason: object) -> InvalidArgumentsError:
        return InvalidArgumentsError(f"Metric {self.name!r} has a bad expression. {reason}")

    @property
    def expressions(self) -> list[str]:
        return [sql for sql in (self.mean, self.total, self.numerator, self.denominator) if sql]

    @functools.cached_property
    def _mentions(self) -> dict[str, list[tuple[int, int, bool, str]]]:
        """Where each expression names a column or a cell, by DuckDB's parser: (first byte, length, compared, name)."""
        mentions = {}
        for expression in self.expressions:
            tree = json.loads(
                Session().one(f"SELECT json_serialize_sql({literal(_PREFIX + expression + chr(10) + ')')})")[0]
            )
            if tree["error"] or len(tree["statements"]) != 1:
                raise self.invalid(tree.get("error_message", "It must be a single expression."))
            if any(node.get("class") in ("WINDOW", "SUBQUERY", "STAR", "LAMBDA") for node in _nodes(tree)):
                raise self.invalid("It must be the value of one row: no window, subquery, star or lambda.")
            references = [node for node in _nodes(tree) if node.get("class") == "COLUMN_REF"]
            if any(len(node["column_names"]) > 1 for node in references):
                raise self.invalid("Put a name with a dot in double quotes, and reach into a struct with ['field'].")
            places, compared = {node["query_location"]: node for node in references}, _compared(tree)
            mentions[expression] = [
                (at - len(_PREFIX), node["query_location_length"], at in compared, node["column_names"][0])
                for at, node in sorted(places.items())
            ]
        return mentions

    @property
    def names(self) -> list[str]:
        """The columns and cells that the expressions mention."""
        return list(dict.fromkeys(name for mentions in self._mentions.values() for *_, name in mentions))

    @property
    def needs(self) -> str | None:
        return PREDICTIONS if any(name.lower() in CELLS for name in self.names) else None

    def columns(self, classifier: bool) -> list[str]:
        return [name for name in self.names if not (classifier and name.lower() in CELLS)]

    def definition(self, aliases: Mapping[str, str], casts: Mapping[str, str]) -> Additive:
        """The metric over rows in which the user's columns go by `aliases`. `casts` has the types to compute in."""

        def renamed(expression: str) -> str:
            text = expression.encode()
            for start, length, compared, name in reversed(self._mentions[expression]):
                value = aliases.get(name, name.lower())
                value = f"CAST({value} AS {casts[name]})" if name in casts and not compared else value
                text = text[:start] + f" {value} ".encode() + text[start + length :]
            return f"CAST(({text.decode()}{chr(10) * ('--' in expression)}) AS DOUBLE)"

        numerator, *denominator = map(renamed, self.expressions)
        return Additive(
            self.name,
            range=self.range,
            direction=self.direction,
            numerator=numerator,
            denominator=denominator[0] if denominator else "1" if self.mean else None,
            undefined="the denominator is 0, or an input is infinite" if denominator else "an input is infinite",
            shares=bool(denominator),
            compensated=True,
            custom=True,
            needs=self.needs,
            absent_class_is_zero=True,
        )
