"""The benchmark's rows, by suite."""

from dataclasses import dataclass, field

MILLION = 1_000_000
EIGHT = ["roc_auc", "average_precision", "f1", "precision", "recall", "specificity", "accuracy", "confusion_matrix"]
SIX = ["mae", "mape", "mse", "msle", "rmse", "rmsle"]
NUMERIC = [f"x{index}" for index in range(6)]
FEATURES = [*NUMERIC, "channel", "product"]
BINARY = {
    "metrics": EIGHT,
    "problem_type": "classification_binary",
    "y_true": "y",
    "y_pred": "p",
    "y_pred_proba": "score",
}
RANKED = BINARY | {"metrics": EIGHT[:2]}
REGRESSION = {"metrics": SIX, "y_true": "amount", "y_pred": "expected"}
DRIFT = {
    "column_names": FEATURES,
    "continuous_methods": ["kolmogorov_smirnov", "wasserstein", "jensen_shannon", "hellinger"],
    "categorical_methods": ["chi2", "l_infinity", "jensen_shannon", "hellinger"],
}
CALCULATORS = {
    "binary": ("PerformanceCalculator", BINARY),
    "CBPE": ("CBPE", BINARY),
    "regression": ("PerformanceCalculator", REGRESSION | {"problem_type": "regression"}),
    "missing": ("MissingValuesCalculator", {"column_names": FEATURES}),
    "unseen": ("UnseenValuesCalculator", {"column_names": FEATURES[6:]}),
    "range": ("NumericalRangeCalculator", {"column_names": NUMERIC}),
    "avg": ("SummaryStatsAvgCalculator", {"column_names": NUMERIC}),
    "std": ("SummaryStatsStdCalculator", {"column_names": NUMERIC}),
    "median": ("SummaryStatsMedianCalculator", {"column_names": NUMERIC}),
    "reconstruction": ("DataReconstructionDriftCalculator", {"column_names": FEATURES}),
    "drift": ("UnivariateDriftCalculator", DRIFT),
    "DLE": ("DLE", REGRESSION | {"feature_column_names": FEATURES}),
    "domain": ("DomainClassifierCalculator", {"feature_column_names": FEATURES}),
}
# (kind of file, more options, kind of frame, the calculators that it concerns if not all)
VARIANTS = {
    "plain": ("plain", {}, None, None),
    "shuffled": ("shuffled", {}, None, None),
    "1% positives": ("rare", {}, None, ("binary", "CBPE")),
    "text labels": ("text", {"pos_label": "churn"}, None, ("binary", "CBPE")),
    "zoned": ("zoned", {}, None, None),
    "size chunks": ("plain", {"chunk_period": None}, None, None),
    "segments": ("plain", {"segment_by": "channel"}, None, None),
    "weights": ("plain", {"sample_weight": "weight"}, None, ("binary", "CBPE", "regression", "DLE")),
    "CSV": ("csv", {}, None, None),
    "pandas": ("plain", {}, "pandas", None),
    "Polars": ("plain", {}, "polars", None),
}


@dataclass(frozen=True)
class Data:
    """Stands for the path of a data set, which is made when a row first needs it."""

    kind: str
    rows: int
    days: int
    reference: bool = False


@dataclass(frozen=True)
class Job:
    function: str
    arguments: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    title: str
    ours: Job
    peer: Job | None = None
    target: float | None = None
    """The least ratio of the peer's time to ours; without a peer, the most seconds."""
    compare: bool = True
    megabytes: int | None = None


def setup(calculator, kind="plain", rows=10 * MILLION, days=100, reference_rows=MILLION, **changes):
    name, options = CALCULATORS[calculator]
    options = {"timestamp_column_name": "ts", "chunk_period": "D"} | options | changes
    if options["chunk_period"] is None:
        options |= {"chunk_size": rows // days}
    used = [options.get(key) for key in ("y_true", "y_pred", "y_pred_proba", "segment_by", "sample_weight")]
    used += [options.get("column_names"), options.get("feature_column_names")]
    groups = [item.values() if isinstance(item, dict) else item if isinstance(item, list) else [item] for item in used]
    return {
        "name": name,
        "options": options,
        "columns": list(dict.fromkeys(["ts", *(column for group in groups for column in group if column)])),
        "reference": Data("plain" if kind == "files" else kind, reference_rows, 10, reference=True),
        "analysis": Data(kind, rows, days),
    }


def against_nannyml(title, target, arguments, compare=True, **how):
    theirs = {key: "pandas" if value == "polars" else value for key, value in how.items() if value != "contributions"}
    theirs["options"] = {key: value for key, value in arguments["options"].items() if key != "sample_weight"}
    theirs["columns"] = [column for column in arguments["columns"] if column != "weight"]
    return Row(title, Job("ours", arguments | how), Job("nannyml", arguments | theirs), target, compare)


def main():
    yield against_nannyml("Realized binary, 8 metrics", 10, setup("binary"))
    yield against_nannyml("The same, scores of 3 decimals", 30, setup("binary", y_pred_proba="rounded"))
    yield against_nannyml(
        "The same 8 with all contributions, to Arrow (NannyML: chunks only)", 4, setup("binary"), timed="contributions"
    )
    rounded = setup("binary", y_pred_proba="rounded")
    yield against_nannyml("All contributions, scores of 3 decimals", None, rounded, timed="contributions")
    yield against_nannyml("CBPE binary, 8 metrics", 10, setup("CBPE"))
    yield against_nannyml("The same in 365 chunks", None, setup("CBPE", days=365))
    yield against_nannyml("Regression, 6 metrics", 10, setup("regression"))
    yield against_nannyml("Missing values, 8 columns", 15, setup("missing"))
    yield against_nannyml("Standard deviation, 6 columns", 4, setup("std"))
    yield against_nannyml("Median, 6 columns", 4, setup("median"))
    yield against_nannyml("Reconstruction error, 8 columns", 10, setup("reconstruction"))
    yield against_nannyml("Univariate drift, 8 columns, all methods", 6, setup("drift"))
    yield against_nannyml("DLE, 6 metrics, 1 million rows", 2.5, setup("DLE", rows=MILLION, days=10))
    small = {"rows": 100_000, "days": 10, "reference_rows": 100_000}
    yield against_nannyml("Domain classifier, 100,000 rows, fit included", 3, setup("domain", **small), timed="both")
    yield against_nannyml("`fit` of realized binary", 5, setup("binary"), timed="fit")
    yield against_nannyml("`fit` of CBPE", 5, setup("CBPE"), timed="fit")
    yield against_nannyml("Realized binary, 100,000 rows, fit included", 5, setup("binary", **small), timed="both")
    for count in (3, 10):
        scores = {str(index): f"score{index}" for index in range(count)}
        for calculator, title in (("binary", "Realized"), ("CBPE", "CBPE")):
            arguments = setup(
                calculator, f"classes{count}", problem_type="classification_multiclass", y_pred_proba=scores
            )
            yield against_nannyml(f"{title}, {count} classes, 8 metrics", 8, arguments)


def specialists():
    analysis = Data("plain", 10 * MILLION, 100)
    for score, title, target in (("score", "continuous scores", 1), ("rounded", "scores of 3 decimals", 2)):
        ours = Job("ours", setup("binary", **RANKED | {"y_pred_proba": score}))
        for peer, name in (("polars_scors", "Polars with scors"), ("polars_ds", "polars-ds")):
            yield Row(
                f"ROC AUC and average precision, {title}: {name}",
                ours,
                Job(peer, {"analysis": analysis, "score": score}),
                target,
            )
    ours = Job("ours", setup("binary", **RANKED) | {"timed": "contributions"})
    yield Row(
        "Their contributions: a NumPy loop",
        ours,
        Job("numpy_contributions", {"analysis": analysis, "score": "score"}),
        1,
    )
    outputs = {"metrics": ["r2"], "y_true": [f"y{k}" for k in range(4)], "y_pred": [f"guess{k}" for k in range(4)]}
    arguments = setup("regression", "outputs", **outputs, multioutput="raw_values")
    yield Row(
        "R² of 4 outputs: pandas with scikit-learn",
        Job("ours", arguments),
        Job("pandas_r2", {"analysis": arguments["analysis"]}),
        3,
    )
    for rows in (1_000, 10 * MILLION):
        ours, peer = (Job("arrays", {"library": library, "rows": rows}) for library in ("apportion", "sklearn"))
        yield Row(f"`r2_score` of arrays, {rows:,} rows of 4: scikit-learn", ours, peer)


def interfaces():
    """The peer here is the Python API."""
    within = 1 / 1.5
    for calculator in ("binary", "CBPE", "regression", "reconstruction", "median"):
        yield Row(
            f"Exported SQL, {calculator}", Job("exported", setup(calculator)), Job("ours", setup(calculator)), within
        )
    classifier = "y_true := y, y_pred := p, y_score := score, chunk := ts::DATE"
    for name, arguments, calculator, timed in (
        ("classification_metrics", classifier, "binary", "calculate"),
        ("classification_contributions", f"id := id, {classifier}", "binary", "contributions"),
        ("regression_metrics", "y_true := amount, y_pred := expected, chunk := ts::DATE", "regression", "calculate"),
    ):
        # The API is asked for all that the macro returns.
        metrics = (
            [*SIX, "r2", "explained_variance"] if calculator == "regression" else [*EIGHT, "log_loss", "brier_score"]
        )
        api = setup(calculator, metrics=metrics)
        query = ["FROM ", name, "('", api["analysis"], f"', {arguments})"]
        yield Row(
            f"`{name}`",
            Job("macro", {"query": {"join": query}}),
            Job("ours", api | {"timed": timed}),
            within,
            timed == "calculate",
        )
    yield Row(
        "`apportion run`, binary, start-up included",
        Job("command", setup("binary")),
        Job("ours", setup("binary")),
        compare=False,
    )
    yield Row(
        "Start-up of a command: DuckDB, Arrow and pandas",
        Job("start_up", {"what": "import apportion.api, apportion.cli.app, pandas"}),
    )
    for metric in ("accuracy", "roc_auc"):
        arguments = setup("binary", metrics=[metric])
        contributions = Job("ours", arguments | {"timed": "contributions"})
        for pairs, title, most in ((False, "single columns", 3), (True, "with pairs", 10)):
            job = Job("explain", arguments | {"by": FEATURES, "pairs": pairs})
            yield Row(
                f"`explain` {metric} by 8 columns, {title} (API: its contributions)",
                job,
                contributions,
                1 / most,
                False,
            )
    yield Row("`import apportion`", Job("start_up", {"what": "import apportion"}), target=0.4)
    yield Row("`apportion --help`", Job("start_up", {"what": "help"}), target=0.4)


def scale():
    """The peer here is the same job at a tenth of the size."""
    limited = {"memory_limit": "1GB"}
    for calculator in ("binary", "CBPE", "reconstruction", "median"):
        large, small = (
            Job("ours", setup(calculator, rows=rows) | limited | {"timed": "write"})
            for rows in (100 * MILLION, 10 * MILLION)
        )
        yield Row(f"100 million rows with contributions, {calculator}", large, small, 1 / 12, False, 2048)
    large, small = (
        Job("ours", setup("binary", "shuffled", rows=rows) | limited | {"timed": "write"})
        for rows in (100 * MILLION, 10 * MILLION)
    )
    yield Row("100 million shuffled rows with contributions, binary", large, small, 1 / 25, False, 2048)
    for calculator in ("binary", "median"):
        large, small = (
            Job("ours", setup(calculator, rows=rows, days=1) | limited | {"timed": "write"})
            for rows in (50 * MILLION, 5 * MILLION)
        )
        yield Row(f"One chunk of 50 million rows with contributions, {calculator}", large, small, 1 / 25, False, 2048)
    for calculator in ("binary", "CBPE", "reconstruction", "median"):
        large, small = (
            Job("ours", setup(calculator, reference_rows=rows) | limited | {"timed": "fit"})
            for rows in (50 * MILLION, 5 * MILLION)
        )
        yield Row(f"`fit` on 50 million rows, {calculator}", large, small, 1 / 25, False, 2048)
    yield Row("10 million rows in 5,000 files, binary", Job("ours", setup("binary", "files") | limited), megabytes=2048)
    large, small = (
        Job("repeated", setup("CBPE", rows=10_000, days=10, reference_rows=10_000) | {"calls": calls})
        for calls in (1_000, 100)
    )
    yield Row("1,000 calls with contributions on one connection, CBPE", large, small, 1 / 15, False, 400)
    for calculator in ("std", "drift"):
        large, small = (
            Job(
                "ours",
                setup(
                    calculator, f"columns{count}", 100_000, 10, 100_000, column_names=[f"x{i}" for i in range(count)]
                ),
            )
            for count in (500, 50)
        )
        yield Row(f"500 columns, {calculator}", large, small, 1 / 15, False)
        large, small = (Job("ours", setup(calculator, rows=100 * days, days=days)) for days in (10_000, 1_000))
        yield Row(f"10,000 chunks, {calculator}", large, small, 1 / 15, False)


def plan():
    """The peer here is the same job without one choice of the plan, which must save a tenth of some job's time."""
    small = {"rows": 10_000, "days": 10, "reference_rows": 10_000}
    rounded, rows = RANKED | {"y_pred_proba": "rounded"}, {"timed": "contributions"}
    limited = {"memory_limit": "300MB"}

    def classes(count, **changes):
        scores = {str(index): f"score{index}" for index in range(count)}
        return setup(
            "binary", f"classes{count}", problem_type="classification_multiclass", y_pred_proba=scores, **changes
        )

    wide = [f"x{index}" for index in range(200)]
    jobs = {
        "pieces": ("ranked contributions in 300 MB", setup("binary", **RANKED) | rows | limited),
        "pieces_in_place": ("ranked metrics in 300 MB", setup("binary", **RANKED) | limited),
        "in_order": ("means in size chunks", setup("avg", chunk_period=None)),
        "order_by_identifier": (
            "contributions to accuracy, of a frame",
            setup("binary", metrics=["accuracy"]) | rows | {"frame": "polars", "columns": ["id", "ts", "y", "p"]},
        ),
        "copy_rows": ("`fit` of medians", setup("median") | {"timed": "fit"}),
        "cells": ("scores of 3 decimals", setup("binary", **rounded)),
        "one_formula": ("std of 200 columns", setup("std", "columns200", **small, column_names=wide)),
        "quick_variance": ("std", setup("std")),
        "bracket_medians": ("medians", setup("median")),
        "part_type": ("ranked metrics of a frame", setup("binary", **RANKED) | {"frame": "polars"}),
        "chunk_is_part": ("CBPE", setup("CBPE")),
        "count_ranks": ("ranked metrics", setup("binary", **RANKED)),
        "integer_sums": ("CBPE", setup("CBPE")),
        "positives_only": ("3 classes", classes(3, rows=4 * MILLION)),
        "labels_complete": ("CBPE", setup("CBPE")),
        "scores_complete": (
            "30 classes",
            classes(30, rows=500_000, days=10, reference_rows=50_000, metrics=["roc_auc"]),
        ),
        "grid_bins": ("drift", setup("drift", rows=2 * MILLION, days=20)),
        "listed_levels": ("reconstruction error of 10,000 rows", setup("reconstruction", **small)),
        "spelled_products": ("reconstruction error", setup("reconstruction")),
    }
    for name, (title, arguments) in jobs.items():
        yield Row(f"`{name}`: {title}", Job("ours", arguments), Job("ours", arguments | {"without": name}), 1 / 0.9)


def sources():
    """The peer here is the same job on the table's Parquet files."""
    for title, kind, arguments in (
        ("binary", "delta", setup("binary")),
        ("regression", "delta", setup("regression")),
        ("binary, by its partitions", "delta-partitioned", setup("binary", segment_by="channel")),
    ):
        table, files = (arguments | {"analysis": Data(one, 10 * MILLION, 100)} for one in (kind, f"{kind} parts"))
        yield Row(f"A local Delta table, {title}", Job("ours", table), Job("ours", files), 1 / 1.3)


def _variants(rows, days, reference_rows):
    for variant, (kind, changes, frame, concerned) in VARIANTS.items():
        if variant == "plain" and rows > MILLION:
            continue  # That is the main suite.
        for calculator in concerned or CALCULATORS:
            size = {"rows": rows, "days": days, "reference_rows": reference_rows}
            if rows > MILLION and calculator in ("DLE", "domain"):
                # NannyML would take minutes for each of these at full size.
                size = {"rows": MILLION if calculator == "DLE" else 50_000, "days": 2, "reference_rows": 20_000}
            elif calculator == "domain":
                size["days"] = 2
            # It has no weights, and fits a model a segment where we share one.
            differs = variant == "weights" or (
                variant == "segments" and calculator in ("CBPE", "DLE", "reconstruction", "domain")
            )
            yield against_nannyml(
                f"{calculator} / {variant}", 1, setup(calculator, kind, **size, **changes), not differs, frame=frame
            )


SUITES = {
    "main": main,
    "specialists": specialists,
    "interfaces": interfaces,
    "scale": scale,
    "plan": plan,
    "sources": sources,
    "small": lambda: _variants(10_000, 10, 10_000),
    "large": lambda: _variants(10 * MILLION, 100, 200_000),
}
