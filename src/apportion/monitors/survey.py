"""Guesses what a file's columns are for, so that `metrics` needs no set-up and `init` can draft one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from apportion.calculators.classifiers import BINARY, MULTICLASS, REGRESSION
from apportion.database.session import Connection, Session
from apportion.database.templates import render
from apportion.errors import InvalidDataError
from apportion.source.columns import Source
from apportion.source.labels import Labels
from apportion.source.opening import Opener
from apportion.source.options import ReadOptions
from apportion.source.table import DATE_FOLDERS, date_parts
from apportion.source.timestamps import read_timestamps

if TYPE_CHECKING:
    import pandas as pd

_MOST_NUMBERED_CLASSES, _CLOCKLIKE = 20, 0.99
_CALENDAR = r"year|quarter|month|week|day|date|weekday|dow|(is_)?weekend|(day|week)_?of_?(week|month|year)"
_NAMES = {
    "y_true": r"y_?true|y|target|label|actual|truth|outcome|.*_(target|label|true|actual)",
    "y_pred": r"y_?pred|y_?hat|pred|predicted|prediction|predicted_\w+(?<!proba)|.*_(pred|prediction)",
    "y_pred_proba": r"y_?pred_proba|y_?score|score|proba?|probability|.*_(score|proba|probability)",
    "identifier": r"id|identifier|uuid|.*_id",
    "version": r"model_?version|version|model",
    "timestamp": r"ts|timestamp|time|date|datetime|day|.*_(ts|at|time|date|timestamp)",
}
DEFAULT_METRICS = {
    "scores": ["roc_auc", "average_precision"],
    "labels": ["accuracy", "precision", "recall", "f1"],
    REGRESSION: ["mae", "mape", "rmse", "r2"],
}


@dataclass(frozen=True)
class Survey:
    source: Source

    @classmethod
    def of(
        cls,
        paths: Sequence[str],
        options: ReadOptions,
        connection: Connection | None,
        wanted: Sequence[str] = (),
        needs_all: bool = False,
    ) -> "Survey":
        session = Session(connection)
        opener = Opener(session, options, wanted, everything=not wanted or needs_all)
        return cls(Source(session, opener.open(list(paths)), options, {}))

    def candidates(self, role: str) -> list[str]:
        """The columns that could play a role, the likeliest first."""
        names = self.source.names
        typed = [
            name
            for name in names
            if role == "timestamp" and self.source.table.types[name].startswith(("TIMESTAMP", "DATE"))
        ]
        patterns = re.split(r"\|(?![^(]*\))", _NAMES[role])
        named = [name for pattern in patterns for name in names if re.fullmatch(pattern, name.lower())]
        if role == "timestamp" and all(map(self.source.has, date_parts(DATE_FOLDERS))):
            named = [name for name in named if name.lower() != "day"] + [DATE_FOLDERS]
        return typed or list(dict.fromkeys(named))

    def numbers(self, name: str) -> dict[str, Any]:
        """The column's rows, kinds of value, lowest and highest. The last two are None unless it is numeric."""
        column = self.source.natural(name)
        query = render("monitors/survey.column", table=self.source.table.sql, column=column)
        return dict(zip(("rows", "kinds", "lowest", "highest"), self.source.session.one(query), strict=True))

    def is_probability(self, name: str) -> bool:
        found = self.numbers(name)
        return found["lowest"] is not None and found["lowest"] >= 0 and found["highest"] <= 1

    def scored_highest(self, name: str, labels: Sequence[Any], score: str) -> Any:
        """The label whose rows have the highest scores."""
        label = Labels.count(self.source, [name]).class_number(name, list(labels), signed=False)
        context = {"table": self.source.table.sql, "label": label, "score": self.source.number(score)}
        return labels[self.source.session.one(render("monitors/survey.scored_highest", **context))[0]]

    def rows_by_hour(self, timestamp: str) -> "pd.Series":
        times = read_timestamps(self.source, timestamp)
        table = self.source.session.arrow(
            render("monitors/survey.hours", table=self.source.table.sql, time=times.local(times.sql))
        )
        return table.to_pandas().set_index("hour")["rows"]

    def following_time(self, timestamp: str, names: Sequence[str]) -> list[str]:
        """The columns that are the calendar, or a counter. They drift by their nature."""
        columns = {name: column.sql for name in names if (column := self.source.natural(name)).is_numeric}
        context = {"time": read_timestamps(self.source, timestamp).sql, "columns": columns.values()}
        (found,) = self.source.session.one(render("monitors/survey.trends", table=self.source.table.sql, **context))
        rising = {name for name, trend in zip(columns, found, strict=True) if abs(trend or 0) > _CLOCKLIKE}
        return [name for name in names if name in rising or re.fullmatch(_CALENDAR, name.lower())]

    def problem_type(self, label_columns: Sequence[str]) -> str:
        """Words, or a few whole numbers, are classes. Anything else is measured, and must read as numbers."""
        try:
            classes = Labels.count(self.source, label_columns).all_classes([])
        except InvalidDataError:  # Too many values to be classes.
            return REGRESSION
        amounts = [label for label in classes if re.match(r"\W*\d", str(label))]
        whole = len(amounts) <= _MOST_NUMBERED_CLASSES and not any(re.search(r"\d[.,]\d", str(one)) for one in amounts)
        if not whole:
            return REGRESSION
        return BINARY if len({str(label).casefold() for label in classes}) <= 2 else MULTICLASS


def default_metrics(problem_type: str, has_scores: bool, has_predictions: bool) -> list[str]:
    if problem_type == REGRESSION:
        return DEFAULT_METRICS[REGRESSION]
    return DEFAULT_METRICS["scores"] * has_scores + DEFAULT_METRICS["labels"] * has_predictions
