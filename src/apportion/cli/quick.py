"""`apportion metrics`: realized performance from options alone."""

from typing import Any

from apportion.calculators.classifiers import BINARY, MULTICLASS
from apportion.calculators.performance import PerformanceCalculator
from apportion.database.session import Connection
from apportion.errors import listing, require
from apportion.monitors.config import class_columns
from apportion.monitors.survey import Survey, default_metrics
from apportion.source.kinds.choosing import needs_reader
from apportion.source.options import ReadOptions

SHORT_NAMES = {"binary": BINARY, "multiclass": MULTICLASS}


def score_columns(y_scores: list[str]) -> Any:
    require(
        len(y_scores) < 2 or all("=" in one for one in y_scores), "With several classes, write --y-score CLASS=COLUMN."
    )
    if len(y_scores) > 1:
        return class_columns(dict(one.rsplit("=", 1) for one in y_scores))
    return next(iter(y_scores), None)


def quick_calculator(
    paths: list[str],
    connection: Connection,
    reading: dict[str, Any],
    *,
    y_scores: list[str],
    metrics: list[str],
    **options: Any,
) -> PerformanceCalculator:
    """Fills in what was left out: the kind of problem, the metrics, the timestamp column and the chunks."""
    truth, predicted, problem = options["y_true"], options["y_pred"], options["problem_type"]
    require(predicted or y_scores, "Name the predictions with --y-pred, the scores with --y-score, or both.")
    scores = score_columns(y_scores)
    if problem is None and (scores or options["pos_label"]):
        problem = MULTICLASS if isinstance(scores, dict) else BINARY
    needs_timestamp = options["chunk_period"] and not options["timestamp_column_name"]
    if problem is None or needs_timestamp:
        wanted = [name for name in (truth, predicted) if name]
        # Only local files tell the types of the columns that are not read.
        needs_all = bool(needs_timestamp) and any(map(needs_reader, paths))
        survey = Survey.of(paths, ReadOptions(**reading), connection, wanted, needs_all)
        problem = problem or survey.problem_type([truth, predicted])
        if needs_timestamp:
            found = survey.candidates("timestamp")
            require(
                len(found) == 1,
                f"Name the time column with --timestamp. The columns are {listing(found or survey.source.names, 30)}.",
            )
            options["timestamp_column_name"] = found[0]
    options["problem_type"] = problem = SHORT_NAMES.get(problem, problem)
    if options["chunk_period"] is None and options["chunk_size"] is None and options["chunk_number"] is None:
        options["chunk_number"] = 1
    predicts = bool(predicted) or options["decision_threshold"] is not None
    chosen = [name.strip() for one in metrics for name in one.split(",")] or default_metrics(
        problem, bool(scores), predicts
    )
    return PerformanceCalculator(chosen, y_pred_proba=scores, connection=connection, **reading, **options)
