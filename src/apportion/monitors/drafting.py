"""Guesses what a file's columns are for, so that `metrics` needs no set-up and `init` can draft one."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apportion.calculators.classifiers import BINARY, MULTICLASS, REGRESSION
from apportion.database.session import Connection, Session
from apportion.errors import InvalidDataError
from apportion.source.columns import Source
from apportion.source.identifying import identifying_columns
from apportion.source.labels import Labels
from apportion.source.opening import Opener
from apportion.source.options import ReadOptions

_MOST_NUMBERED_CLASSES = 20
_NAMES = {
    "y_true": r"y_?true|y|target|label|actual|truth|outcome|.*_(target|label|true|actual)",
    "y_pred": r"y_?pred|y_?hat|pred|predicted|prediction|predicted_\w+(?<!proba)|.*_(pred|prediction)",
    "y_pred_proba": r"y_?pred_proba|y_?score|score|proba?|probability|.*_(score|proba|probability)",
    "identifier": r"id|identifier|uuid|.*_id",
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
        cls, paths: Sequence[str], options: ReadOptions, connection: Connection | None, wanted: Sequence[str] = ()
    ) -> "Survey":
        session = Session(connection)
        return cls(
            Source(session, Opener(session, options, wanted, everything=not wanted).open(list(paths)), options, {})
        )

    def candidates(self, role: str) -> list[str]:
        """The columns that could play a role, the likeliest first."""
        names = self.source.names
        typed = [
            name
            for name in names
            if role == "timestamp" and self.source.table.types[name].startswith(("TIMESTAMP", "DATE"))
        ]
        patterns = re.split(r"\|(?![^(]*\))", _NAMES[role])
        return typed or list(
            dict.fromkeys(name for pattern in patterns for name in names if re.fullmatch(pattern, name.lower()))
        )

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


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _line(key: str, value: Any, comment: str = "", example: Any = "...") -> str:
    setting = f"{key} = {_toml(value)}" if value else f"# {key} = {_toml(example)}"
    return f"{setting}  # {comment}" if comment else setting


def draft(survey: Survey, data: str, reference: str | None, reading: dict[str, Any]) -> tuple[str, list[str]]:
    """A commented monitor.toml that runs as it stands, and what its reader should know."""
    source = survey.source
    role = {name: next(iter(survey.candidates(name)), None) for name in _NAMES}
    truth, predicted = role["y_true"], role["y_pred"]
    scores: Any = role["y_pred_proba"]
    problem = survey.problem_type([name for name in (truth, predicted) if name]) if truth else None
    labels = Labels.count(source, [truth]).all_classes([]) if truth and problem != REGRESSION else []
    if problem != BINARY:
        found = {
            str(label): [n for n in source.names if re.fullmatch(rf"(.*prob.*|.*score|p)_?{re.escape(str(label))}", n)]
            for label in labels
        }
        scores = {label: names[0] for label, names in found.items()} if found and all(found.values()) else None
    spent = {*role.values(), *(scores.values() if isinstance(scores, dict) else ())}
    features = [
        name
        for name in source.names
        if name not in spent and not re.search(r"\[|STRUCT|MAP|TIMESTAMP|DATE|BLOB", source.table.types[name])
    ]
    left_out = identifying_columns(source, features)
    features = [name for name in features if name not in left_out]
    notes = [f"Left out {name}, which looks like {what}." for name, what in left_out.items()]
    lines = [
        "# Drafted by `apportion init` from the columns' names: check each guess, then `apportion run` this file.",
        "# Keys above the first section apply to every monitor that takes them. Paths are relative to this file.",
        _line("data", data, "a file, a folder or a glob"),
        _line(
            "reference",
            reference,
            "a period when the model did well; without it, no thresholds or alerts",
            "reference.parquet",
        ),
        _line("targets", None, "labels that arrive late, joined by the identifier", "labels/*.parquet"),
        _line("output", None, "or a folder, for Parquet; by default named after this file", "results.duckdb"),
        *(_line(key, value) for key, value in reading.items() if value),
        "",
        _line("identifier_column_name", role["identifier"]),
        _line("timestamp_column_name", role["timestamp"]),
        _line("chunk_period", role["timestamp"] and "W", "min, h, D, W, M, Q or Y; or chunk_size = 5000", "W"),
        _line("segment_by", None, "separate values and thresholds for each", features[:1]),
    ]

    def section(name: str, usable: object, why: str, body: list[str]) -> None:
        block = [f"[monitors.{name}]", *body]
        lines.extend(
            ["", f"# {why}", *(block if usable else [line if line[0] == "#" else f"# {line}" for line in block])]
        )

    model = [
        _line("problem_type", problem, f"{BINARY}, {MULTICLASS} or {REGRESSION}"),
        _line("y_true", truth),
        _line("y_pred", predicted),
        *([] if problem == REGRESSION else [_line("y_pred_proba", scores)]),
        _line("metrics", problem and default_metrics(problem, bool(scores), bool(predicted)), example=["accuracy"]),
    ]
    if problem == BINARY and not (set(labels) <= {0, 1} or set(labels) <= {-1, 1}):
        model.append(_line("pos_label", labels[-1], f"a guess: which of {_toml(labels)} does the score stand for?"))
    section(
        "performance",
        truth and (predicted or scores),
        "Performance from true labels.",
        [
            _line("calculator", "PerformanceCalculator"),
            *model,
            _line("include_instance_metrics", None, "store each row's contribution; needs the identifier", True),
            _line(
                "thresholds",
                None,
                "by default, 3 standard deviations of the reference chunks",
                {"accuracy": {"lower": 0.9}},
            ),
        ],
    )
    if problem in (BINARY, MULTICLASS):
        section(
            "estimated",
            reference and scores,
            "Performance before the labels arrive. It needs a reference.",
            [_line("calculator", "CBPE"), *model],
        )
    watched = _line("column_names", features, example=["..."])
    section("missing", features, "Missing values.", [_line("calculator", "MissingValuesCalculator"), watched])
    section(
        "drift",
        reference and features,
        "Drift in each column. It needs a reference.",
        [_line("calculator", "UnivariateDriftCalculator"), watched],
    )
    return "\n".join(lines) + "\n", notes
