"""Which columns a report or a command shows: those that the user named or monitors, and others only on request."""

from collections.abc import Collection

from apportion.arguments import Names, as_names
from apportion.source.table import with_date_parts
from apportion.tables.outcome import Outcome


def shown_columns(results: Collection[Outcome], by: Names | None, more: Names | bool) -> list[str] | None:
    """None is all of them."""
    if more is True:
        return None
    named = [name for result in results for name in result.calculator.spec.columns(result.request.identifier)]
    return list(dict.fromkeys([*named, *as_names(by, "by"), *as_names(more or None, "show_columns")]))


def slicing_columns(result: Outcome, results: Collection[Outcome]) -> list[str]:
    """The features and segments that are monitored in the same data, for `explain` to search."""
    data = result.request.data
    alike = [one.calculator for one in results if one.request.data is data or str(one.request.data) == str(data)]
    named = [
        name for one in alike for name in (*one.spec.segments, *getattr(one, "columns", getattr(one, "features", ())))
    ]
    calculator = result.calculator
    spent = {*calculator.spec.labels, *with_date_parts([calculator.spec.time or ""]), result.request.identifier}
    spent |= set() if hasattr(calculator, "treat_as_categorical") else set(calculator.spec.inputs)
    return [name for name in dict.fromkeys(named) if name not in spent]
