"""Writes `apportion init`'s choices as a commented monitor.toml that runs as it stands."""

import datetime
import json
import os
from pathlib import Path
from typing import Any

from apportion.calculators.classifiers import BINARY, MULTICLASS, REGRESSION
from apportion.monitors.choosing import Choices
from apportion.source.kinds.choosing import split
from apportion.source.naming import HIDDEN, Named, is_query, is_url

_PASSWORD = "APPORTION_PASSWORD"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        keys = (key if key in ("from", "to") else _toml(str(key)) for key in value)
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in zip(keys, value.values(), strict=True)) + " }"
    return value.isoformat() if isinstance(value, datetime.date) else json.dumps(value, ensure_ascii=False)


def _line(key: str, value: Any, comment: str = "", example: Any = "...") -> str:
    setting = f"# {key} = {_toml(example)}" if value is None or value == [] else f"{key} = {_toml(value)}"
    return f"{setting}  # {comment}" if comment else setting


def _section(name: str, calculator: str, usable: object, why: str, body: list[str]) -> list[str]:
    block = [f"[monitors.{name}]", _line("calculator", calculator), *body]
    return ["", f"# {why}", *(block if usable else [line if line[0] == "#" else f"# {line}" for line in block])]


def _metrics(choices: Choices) -> list[str]:
    """Few, since each takes a share of the false alarms that are allowed."""
    if choices.problem == REGRESSION:
        return ["mae", "rmse"]
    return ["roc_auc"] * bool(choices.scores) + ["accuracy", "f1"] * bool(choices.y_pred)


def _monitors(choices: Choices) -> list[str]:
    model = [
        _line("problem_type", choices.problem, f"{BINARY}, {MULTICLASS} or {REGRESSION}"),
        _line("y_true", choices.y_true),
        _line("y_pred", choices.y_pred),
        *([] if choices.problem == REGRESSION else [_line("y_pred_proba", choices.scores)]),
        *([_line("pos_label", choices.pos_label)] if choices.pos_label is not None else []),
        _line("metrics", _metrics(choices), example=["accuracy"]),
    ]
    more = [
        _line(
            "thresholds", None, "a limit of your own, which is an incident when crossed", {"accuracy": {"lower": 0.9}}
        ),
        _line("include_instance_metrics", None, "store each row's contribution; needs the identifier", True),
    ]
    outputs = [*choices.score_columns, *filter(None, [choices.y_pred])]
    watched = [_line("column_names", [*choices.features, *outputs], example=["..."])]
    classes = [choices.y_pred] if choices.y_pred and choices.problem in (BINARY, MULTICLASS) else []
    kinds = [_line("continuous_methods", ["kolmogorov_smirnov"], "which outliers cannot blunt")]
    kinds += [_line("treat_as_categorical", classes)] if classes else []
    has_columns, has_model = choices.features or outputs, choices.y_true and outputs
    lines = _section("performance", "PerformanceCalculator", has_model, "Performance from true labels.", model + more)
    if choices.problem in (BINARY, MULTICLASS):
        usable = choices.reference and choices.estimable
        lines += _section("estimated", "CBPE", usable, "Performance before the labels arrive.", model)
    lines += _section("missing", "MissingValuesCalculator", has_columns, "Missing values.", watched)
    why = "Drift in the features, and in what the model says."
    lines += _section("drift", "UnivariateDriftCalculator", choices.reference and has_columns, why, watched + kinds)
    return lines + _section("volume", "SummaryStatsRowCountCalculator", choices.period, "The rows of each period.", [])


def draft(choices: Choices, folder: Path) -> str:
    def located(source: Any) -> Any:
        if not isinstance(source, str):
            return source
        named, (place, part) = Named(source), split(source)
        if named.has_password:
            choices.reasons.append(f"Left the password of {named} out of the file. Set {_PASSWORD} to it.")
            return named.replace(HIDDEN, f"${{{_PASSWORD}}}")
        if is_query(source) and folder.resolve() != Path.cwd():
            choices.reasons.append(f"The query's relative paths will start from {folder}. Check them.")
        if source[0] in "/~" or place == "-" or named.has_secrets or is_url(source) or is_query(source):
            return source
        return os.path.relpath(place, folder) + f"#{part}" * bool(part)

    chunks = _line("chunk_size", choices.chunk_size)
    lines = [
        "# Drafted by `apportion init`. Keys above the first section apply to every monitor that takes them.",
        _line("data", located(choices.data), "files, relative to this one, or a URL or a query"),
        _line("reference", located(choices.reference), "when the model did well: files, or dates", "reference.parquet"),
        _line("targets", located(choices.targets), "late labels, joined by the identifier", "labels/*.parquet"),
        _line("output", None, "or a folder, for Parquet; by default named after this file", "results.duckdb"),
        *(_line(key, value) for key, value in choices.reading.items()),
        "",
        _line("identifier_column_name", choices.identifier),
        _line("timestamp_column_name", choices.timestamp),
        _line("chunk_period", choices.period, "min, h, D, W, M, Q or Y") if choices.period else chunks,
        _line("segment_by", choices.segments, "judge each of its values apart", ["region"]),
        "",
        _line(
            "fresh_within",
            choices.fresh_within if choices.is_live else None,
            "older data is an incident",
            choices.fresh_within or "2 days",
        ),
        _line("notify", None, "where to send incidents; needs apportion[notify]", ["${SLACK_ADDRESS}"]),
    ]
    return "\n".join(lines + _monitors(choices)) + "\n"
