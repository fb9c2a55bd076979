"""What is timed. Each job sets itself up, and returns a function to time and one that turns its result into numbers
by name, so that the two sides can be checked against each other."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

SCRATCH = tempfile.TemporaryDirectory()
OUTPUT = Path(SCRATCH.name) / "rows.parquet"


def _nothing(result):
    return {}


def _values(frame):
    analysis = frame[frame["chunk_period"] == "analysis"]
    return {name.removesuffix("_value"): analysis[name].tolist() for name in frame if name.endswith("_value")}


def _wide_values(result):
    return _values(result.to_df(multilevel=False))


def _long_values(table):
    frame = table.to_pandas()
    names = frame["column_name"].fillna(frame["metric"]) if "column_name" in frame else frame["metric"]
    return {name: values.tolist() for name, values in frame["value"].groupby(names)}


def _read(path, columns):
    if path.endswith(".csv"):
        return pd.read_csv(path, usecols=columns, parse_dates=["ts"])
    return pd.read_parquet(path, columns=columns)


def _frame(path, columns, frame):
    if frame == "polars":
        import polars as pl

        return pl.read_parquet(path, columns=columns)
    return _read(path, columns) if frame else path


def _calculator(name, options, **more):
    import apportion

    if name in ("CBPE", "DLE", "DomainClassifierCalculator", "UnivariateDriftCalculator"):
        import sklearn.ensemble  # noqa: F401 (imports are not timed)
    if isinstance(options.get("y_pred_proba"), dict):
        options["y_pred_proba"] = {int(label): column for label, column in options["y_pred_proba"].items()}
    return getattr(apportion, name)(**options, **more)


def _plan_without(field):
    """Each job has a process of its own, so the planner can be changed for good."""
    from dataclasses import replace

    if field:
        from apportion.plan import planner

        choose, plain = planner.choose_plan, {field: getattr(planner.Plan.plain(), field)}
        planner.choose_plan = lambda *inputs: replace(choose(*inputs), **plain)


def ours(name, options, columns, reference, analysis, timed="calculate", frame=None, memory_limit=None, without=None):
    """`timed` is fit, calculate, both, contributions (to Arrow) or write (them, to Parquet)."""
    import apportion

    _plan_without(without)
    calculator = _calculator(name, options, connection=apportion.connect(memory_limit) if memory_limit else None)
    data = _frame(analysis, columns, frame)
    if timed == "fit":
        return lambda: calculator.fit(reference), _nothing
    if timed == "both":
        return lambda: calculator.fit(reference).calculate(data), _wide_values
    calculator.fit(reference)
    if timed == "calculate":
        return lambda: calculator.calculate(data), _wide_values

    def with_rows():
        result = calculator.calculate(data, include_instance_metrics=True, identifier_column_name="id")
        return result, result.write_instances(
            OUTPUT
        ) if timed == "write" else result.to_instance_relation().to_arrow_table()

    return with_rows, lambda both: _wide_values(both[0])


def nannyml(name, options, columns, reference, analysis, timed="calculate", frame=None):
    """It has no segments, so it runs once for each, and it needs its labels as 0 and 1."""
    import nannyml

    options = dict(options)
    segment, positive = options.pop("segment_by", None), options.pop("pos_label", None)
    if isinstance(options.get("y_pred_proba"), dict):
        options["y_pred_proba"] = {int(label): column for label, column in options["y_pred_proba"].items()}
    held = _read(analysis, columns) if frame else None

    def parts(path, data=None):
        data = _read(path, columns) if data is None else data
        if positive:
            data = data.assign(y=(data["y"] == positive).astype(int), p=(data["p"] == positive).astype(int))
        return [part.reset_index(drop=True) for _, part in data.groupby(segment)] if segment else [data]

    def fit():
        return [getattr(nannyml, name)(**options).fit(part) for part in parts(reference)]

    def calculate(fitted):
        pairs = zip(fitted, parts(analysis, held))  # noqa: B905
        return [(getattr(one, "estimate", None) or one.calculate)(part) for one, part in pairs]

    def answer(results):
        found = [_wide_values(result) for result in results]
        return {key: np.column_stack([one[key] for one in found]).ravel().tolist() for key in found[0]}

    if timed == "fit":
        return fit, _nothing
    if timed == "both":
        return lambda: calculate(fit()), answer
    fitted = fit()
    return lambda: calculate(fitted), answer


def _days(analysis, score):
    import polars as pl

    return pl.scan_parquet(analysis).select(pl.col("ts").dt.date().alias("day"), "y", pl.col(score).alias("s"))


def polars_scors(analysis, score):
    from concurrent.futures import ThreadPoolExecutor

    import scors

    def one(day):
        truth, scores = day["y"].cast(bool).to_numpy().view(np.uint8), day["s"].to_numpy()
        return scors.roc_auc(truth, scores), scors.average_precision(truth, scores)

    def run():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(one, _days(analysis, score).collect().partition_by("day")))

    return run, lambda pairs: dict(zip(("roc_auc", "average_precision"), np.array(pairs).T.tolist(), strict=True))


def polars_ds(analysis, score):
    import polars_ds as pds

    def run():
        return _days(analysis, score).group_by("day").agg(pds.query_binary_metrics("y", "s").alias("m")).collect()

    return run, lambda frame: {"roc_auc": frame.sort("day").unnest("m")["roc_auc"].to_list()}


def numpy_contributions(analysis, score):
    def one(truth, scores):
        levels, level, counts = np.unique(scores, return_inverse=True, return_counts=True)
        positive = np.bincount(level, truth, len(levels))
        negative, total = counts - positive, positive.sum()
        above, positive_above = np.cumsum(counts[::-1])[::-1], np.cumsum(positive[::-1])[::-1]
        beaten = (np.cumsum(negative) - negative / 2) / negative.sum()
        beaten_by = (positive_above - positive / 2) / total
        precision, penalty = positive_above / above, np.cumsum(positive / above)
        area = np.where(truth, beaten[level], beaten_by[level])
        return area, np.where(truth, 1 + precision[level], -penalty[level]) / (2 * total)

    def run():
        frame = pd.read_parquet(analysis, columns=["id", "ts", "y", score])
        truth, scores, rows = frame["y"].to_numpy(), frame[score].to_numpy(), np.empty((2, len(frame)))
        days = list(frame.groupby(frame["ts"].dt.floor("D")).indices.values())
        for day in days:
            rows[0, day], rows[1, day] = one(truth[day], scores[day])
        return rows, days

    def answer(result):
        (area, precision), days = result
        return {
            "roc_auc": [area[day].mean() for day in days],
            "average_precision": [precision[day].sum() for day in days],
        }

    return run, answer


def pandas_r2(analysis):
    from sklearn.metrics import r2_score

    truths, guesses = [f"y{k}" for k in range(4)], [f"guess{k}" for k in range(4)]

    def run():
        frame = pd.read_parquet(analysis, columns=["ts", *truths, *guesses])
        days = frame.groupby(frame["ts"].dt.floor("D"))
        return np.array([r2_score(day[truths], day[guesses], multioutput="raw_values") for _, day in days])

    return run, lambda values: {f"r2_{name}": column.tolist() for name, column in zip(truths, values.T, strict=True)}


def arrays(library, rows):
    from sklearn.metrics import r2_score

    import apportion

    truth, noise = np.random.default_rng(0).normal(size=(2, rows, 4))
    guess, function = truth + noise, r2_score if library == "sklearn" else apportion.r2_score
    return lambda: function(truth, guess, multioutput="raw_values"), lambda values: {"r2": values.tolist()}


def _connection():
    import apportion

    connection = apportion.connect()
    connection.execute("SET disable_parquet_prefetching = true")  # As the API does for local files.
    apportion.install_macros(connection)
    return connection


def macro(query):
    connection = _connection()
    return lambda: connection.sql(
        query
    ).to_arrow_table(), lambda table: _long_values(table.sort_by("chunk")) if "value" in table.column_names else {}


def exported(name, options, columns, reference, analysis):
    query, connection = _calculator(name, options).fit(reference).to_sql(analysis), _connection()
    return lambda: connection.sql(query).to_arrow_table(), _long_values


def repeated(name, options, columns, reference, analysis, calls):
    connection = _connection()
    connection.read_parquet(analysis).create("scored")
    calculator = _calculator(name, options, connection=connection).fit(reference)

    def run():
        for _ in range(calls):
            calculator.calculate("scored", include_instance_metrics=True).to_instance_df()

    return run, _nothing


def _command(*words):
    return subprocess.run([Path(sys.executable).with_name("apportion"), *words], check=True, capture_output=True).stdout


def command(name, options, columns, reference, analysis):
    """`apportion run` with its state already fitted."""
    settings = {"calculator": name, "reference": reference, "data": analysis, **options}
    file = Path(SCRATCH.name) / "monitor.toml"
    file.write_text("[monitors.timed]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    _command("run", file)
    return lambda: _command("run", file), _nothing


def start_up(what):
    if what == "help":
        return lambda: _command("--help"), _nothing
    return lambda: subprocess.run([sys.executable, "-c", what], check=True), _nothing


def explain(name, options, columns, reference, analysis, by, pairs):
    result = _calculator(name, options).fit(reference).calculate(analysis)
    return lambda: result.explain(by=by, chunk=list(range(100)), pairs=pairs), _nothing
