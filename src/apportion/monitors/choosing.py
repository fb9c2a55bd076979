"""Chooses what `apportion init` was not told, and keeps the reason for each choice."""

import datetime
import math
import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from apportion.calculators.chunkers import PeriodBasedChunker
from apportion.calculators.classifiers import BINARY, MULTICLASS, REGRESSION
from apportion.errors import choose, listing, require
from apportion.monitors.store.delivery import now as utc_now
from apportion.monitors.survey import Survey
from apportion.source.identifying import identifying_columns
from apportion.source.kinds.choosing import is_there
from apportion.source.labels import Labels
from apportion.source.options import ReadOptions

_ENOUGH_ROWS, _FEWEST_ROWS, _ENOUGH_CHUNKS, _FEWEST_CHUNKS = 200, 50, 10, 4
_REFERENCE_CHUNKS = {"min": 120, "h": 14 * 24, "D": 28, "W": 12, "M": 12, "Q": 8, "Y": 5}
_MOST_VERSIONS = 20
_INDEX = r"__index_level_\d+__|Unnamed: \d+"


@dataclass
class Choices:
    data: str
    reference: Any
    """A path, or the dates of a stretch of the data."""
    targets: str | None
    reading: dict[str, Any]
    y_true: str | None
    y_pred: str | None
    scores: Any
    problem: str | None
    pos_label: Any
    identifier: str | None
    timestamp: str | None
    period: str | None
    segments: list[str]
    chunk_size: int | None = None
    fresh_within: str | None = None
    is_live: bool = False
    estimable: bool = False
    features: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    @property
    def score_columns(self) -> list[str]:
        return list(self.scores.values()) if isinstance(self.scores, dict) else [self.scores] * bool(self.scores)


def _columns(choices: Choices, data: Survey, labelled: list[Survey]) -> None:
    for name in filter(None, (choices.y_pred, *choices.score_columns, choices.identifier, choices.timestamp)):
        data.source.raw(name)
    for name in choices.segments:
        data.source.raw(name)
    if choices.y_true and not (choices.targets and not is_there(choices.targets)):
        choose("column", choices.y_true, [name for survey in labelled for name in survey.source.names])
    given = {choices.y_true, choices.y_pred, *choices.score_columns, choices.identifier, choices.timestamp}

    def is_unique(name: str) -> bool:
        return (found := data.numbers(name))["rows"] == found["kinds"]

    options = {
        "y_true": (name for survey in labelled for name in survey.candidates("y_true")),
        "y_pred": iter(data.candidates("y_pred")),
        "scores": filter(data.is_probability, data.candidates("y_pred_proba")),
        "identifier": filter(is_unique, data.candidates("identifier")),
        "timestamp": iter(data.candidates("timestamp")),
    }
    guessed = []
    for role, names in options.items():
        if not getattr(choices, role) and (found := next((one for one in names if one not in given), None)):
            setattr(choices, role, found)
            given.add(found)
            guessed.append(f"--{'y-score' if role == 'scores' else role.replace('_', '-')} {found}")
    beside_key = [one.source.names for one in labelled if len(one.source.names) == 2 and choices.targets]
    if not choices.y_true and beside_key and choices.identifier in beside_key[0]:
        (choices.y_true,) = set(beside_key[0]) - {choices.identifier}
        guessed.append(f"--y-true {choices.y_true}")
    if guessed:
        choices.reasons.append(f"Guessed from the columns' names and values: {', '.join(guessed)}.")
    require(
        choices.identifier or not choices.targets, "--targets is joined by an identifier. Name it with --identifier."
    )
    versions = [name for name in data.candidates("version") if data.numbers(name)["kinds"] <= _MOST_VERSIONS]
    if versions and not choices.segments:
        choices.segments = versions[:1]
        choices.reasons.append(f"Split by {versions[0]}, so that a new version of the model is judged on its own.")


def _model(choices: Choices, data: Survey, labelled: list[Survey]) -> None:
    if not choices.y_true:
        choices.reasons.append("Found no label, so performance is not watched. Name it with --y-true.")
        return
    # Before the first labels, the predictions stand in for them.
    holders = [(survey, choices.y_true) for survey in labelled if survey.source.has(choices.y_true)]
    holders = [pair for pair in holders if pair[0].numbers(pair[1])["rows"]] + [(data, choices.y_pred or "")]
    survey, name = holders[0]
    if not choices.problem:
        by_scores = MULTICLASS if isinstance(choices.scores, dict) else BINARY
        choices.problem = survey.problem_type([name]) if name else by_scores
        choices.reasons.append(f"Read the problem as {choices.problem}; --problem-type says otherwise.")
    choose("--problem-type", choices.problem, (BINARY, MULTICLASS, REGRESSION))
    labels = Labels.count(survey.source, [name]).all_classes([]) if name and choices.problem != REGRESSION else []
    if choices.problem != BINARY and not isinstance(choices.scores, dict):
        pattern = "(.*prob.*|.*score|p)_?{}"
        found = {
            label: [one for one in data.source.names if re.fullmatch(pattern.format(re.escape(str(label))), one)]
            for label in labels
        }
        choices.scores = {label: names[0] for label, names in found.items()} if found and all(found.values()) else None
    if choices.problem == BINARY and not (choices.pos_label or set(labels) <= {0, 1} or set(labels) <= {-1, 1}):
        choices.pos_label, why = labels[-1], "as it sorts last"
        if choices.scores and survey.source.has(choices.scores):
            choices.pos_label, why = survey.scored_highest(name, labels, choices.scores), "as it is scored higher"
        choices.reasons.append(f"Took {choices.pos_label!r} for the positive label, {why}; --pos-label says otherwise.")
    if not (choices.y_pred or choices.scores):
        choices.reasons.append("Found no predictions, so performance is not watched. Name --y-pred or --y-score.")
    choices.estimable = bool(choices.scores) and all(map(data.is_probability, choices.score_columns))
    choices.estimable &= bool(choices.targets) or len(holders) > 1


def _chunk_sizes(hours: pd.Series, period: str) -> pd.Series:
    return hours.groupby(pd.DatetimeIndex(hours.index).to_period("h" if period == "min" else period)).sum()


def _period(choices: Choices, hours: pd.Series, earlier: pd.Series | None) -> None:
    """A nightly run suits days. Longer periods are for few rows, and hours for a short reference."""

    def described(period: str) -> tuple[float, int]:
        sizes = _chunk_sizes(hours if earlier is None else earlier, period)
        spare = min(
            _REFERENCE_CHUNKS[period], len(sizes) - 1 if period == "D" and len(sizes) > 21 else len(sizes) * 2 // 3
        )
        return sizes.median(), spare if earlier is None else len(sizes)

    why = "as you asked"
    if not choices.period:
        options = {period: described(period) for period in ("D", "W", "M", "h")}
        bars = [(rows, chunks) for chunks in (_ENOUGH_CHUNKS, _FEWEST_CHUNKS) for rows in (_ENOUGH_ROWS, _FEWEST_ROWS)]
        passing = (one for bar in bars for one, found in options.items() if found[0] >= bar[0] and found[1] >= bar[1])
        choices.period, why = next(passing, "D"), "the best balance of rows and reference chunks"
    chunker = PeriodBasedChunker(offset=choices.period)
    choices.period, (rows, chunks) = chunker.offset, described(chunker.offset)
    rows /= 60 if chunker.offset == "min" else 1
    choices.reasons.append(
        f"One chunk a {chunker.period.unit}, {why}: about {rows:,.0f} rows each, and {chunks:,} to learn from."
    )
    if earlier is None and chunks >= _FEWEST_CHUNKS:
        periods = _chunk_sizes(hours, choices.period).index
        ends = periods[0].start_time, periods[chunks].start_time
        by_day = (ends[0].date(), ends[1].date() - datetime.timedelta(days=1))
        first, last = ends if choices.period in ("min", "h") else by_day
        choices.reference = {"from": first, "to": last}
        choices.reasons.append(
            f"The reference is the data from {first} to {last}. Move it if the model did badly then."
        )
    if choices.reference and chunks < _ENOUGH_CHUNKS:
        choices.reasons.append(
            f"A reference of under {_ENOUGH_CHUNKS} chunks shows only gross faults. Lengthen it when you can."
        )


def _freshness(choices: Choices, hours: pd.Series, now: datetime.datetime) -> None:
    """The longest pause so far, and a day for the night's load."""
    days = pd.DatetimeIndex(hours.index).normalize().unique()
    allowed = math.ceil(days.diff().max() / pd.Timedelta(days=1)) + 1 if len(days) > 1 else 2
    allowed += bool((hours.index == pd.DatetimeIndex(hours.index).normalize()).all())  # Dates stand at their midnight.
    choices.fresh_within, choices.is_live = f"{allowed} days", now - hours.index[-1] <= pd.Timedelta(days=allowed)
    choices.reasons.append(
        f"No new data for {allowed} days is an incident: that is more than the longest pause so far."
        if choices.is_live
        else f"The data ends on {days[-1]:%Y-%m-%d}, so fresh_within is left off. Switch it on when data is live."
    )


def _features(choices: Choices, data: Survey, reference: Survey | None) -> None:
    source = data.source
    spent = {choices.y_true, choices.y_pred, *choices.score_columns, choices.identifier, choices.timestamp}
    names = [name for name in source.names if name not in {*spent, *choices.segments}]
    left_out = {
        name: "a time or a structure"
        for name in names
        if re.search(r"\[|STRUCT|MAP|TIME|DATE|BLOB", source.table.types[name])
    }
    left_out |= {name: "absent from the reference" for name in names if reference and not reference.source.has(name)}
    left_out |= {name: "a data frame's index" for name in names if re.fullmatch(_INDEX, name)}
    left_out |= identifying_columns(source, [name for name in names if name not in left_out])
    if choices.timestamp:
        timed = data.following_time(choices.timestamp, [name for name in names if name not in left_out])
        left_out |= dict.fromkeys(timed, "bound to the calendar")
    choices.features = [name for name in names if name not in left_out]
    for what in dict.fromkeys(left_out.values()):
        choices.reasons.append(
            f"Left out as {what}: {listing([name for name in left_out if left_out[name] == what], 30)}."
        )


def choose_set_up(choices: Choices, now: datetime.datetime | None) -> None:
    def survey(path: str) -> Survey:
        return Survey.of([path], ReadOptions(**choices.reading), None)

    data, reference = survey(choices.data), choices.reference and survey(choices.reference)
    require(data.source.count_rows(None), f"{choices.data} has no rows to draft from.")
    late = survey(choices.targets) if choices.targets and is_there(choices.targets) else None
    labelled = [one for one in (reference, late, data) if one]
    _columns(choices, data, labelled)
    _model(choices, data, labelled)
    if choices.timestamp:
        hours = data.rows_by_hour(choices.timestamp)
        _period(choices, hours, reference.rows_by_hour(choices.timestamp) if reference else None)
        _freshness(choices, hours, now or utc_now())
    else:
        require(not choices.period, "--period needs the time column. Name it with --timestamp.")
        rows = (reference or data).source.count_rows(None)
        choices.chunk_size = max(rows // 20, min(_ENOUGH_ROWS, rows // _FEWEST_CHUNKS), 1)
        choices.reasons.append(
            f"Found no time column, so a chunk is {choices.chunk_size:,} rows. Name one with --timestamp."
        )
    if not choices.reference:
        choices.reasons.append(
            "There is no reference, so only thresholds of your own can open an incident. Give --reference."
        )
    _features(choices, data, reference)
