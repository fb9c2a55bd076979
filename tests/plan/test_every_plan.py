"""Every metric, under every plan that it can get, gives the plain plan's answers."""

import dataclasses

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import EVERY, WEIGHTED, WITH_ROWS, assert_same, build, long, plan_as_if, sample, with_nan

from apportion.database.session import Session
from apportion.metrics import catalogue
from apportion.metrics.ranked import Ranked
from apportion.plan import planner
from apportion.plan.plan import Plan

RANKED = [name for name, metric in catalogue.CLASSIFICATION.items() if isinstance(metric, Ranked)]
COUNTABLE = [name for name, metric in catalogue.CLASSIFICATION.items() if metric.needs != "probabilities"]
WIDE = [f"x{number}" for number in range(17)]
CASES = {case: (case, {}) for case in EVERY if case != "domain"} | {
    "countable": ("binary", {"metrics": COUNTABLE}),
    "countable multiclass": ("multiclass", {"metrics": COUNTABLE}),
    "thresholded": ("binary", {"metrics": COUNTABLE, "y_pred": None, "decision_threshold": 0.3}),
    "estimated ranks": ("cbpe", {"metrics": RANKED}),
    "wide": ("drift", {"column_names": WIDE, "continuous_methods": "kolmogorov_smirnov"}),
    **{name: ("binary", {"metrics": [name]}) for name in RANKED},
}
AMPLE, LITTLE = 1e12, 150_000
# Between them: each kind of source, with and without weights, segments and gaps, in each state that a look can find.
SETTINGS = {
    "parquet": {"memory": LITTLE, "gaps": False},
    "csv": {"memory": AMPLE, "weights": True, "segments": True, "distinct_scores": 0},
    "table": {"memory": AMPLE, "distinct_scores": 0, "gaps": False, "size": 600},
    "arrow": {"memory": LITTLE, "weights": True, "segments": True, "shuffled": True, "size": 700},
    "large parquet": {"memory": AMPLE, "rows": 1_000_000},
}


def data_of(seed, gaps=True, shuffled=False, **_):
    frame = sample(seed, 2_400, 4, gaps=gaps)
    frame["size"] += 1e5 * (frame["ts"].dt.day == 5)  # Plain sums lose this day's variance.
    frame = frame.assign(**{name: np.roll(frame["x"], at) for at, name in enumerate(WIDE)})
    return frame.sample(frac=1, random_state=0) if shuffled else frame


def as_source(kind, frame, path, connection):
    if kind == "arrow":
        return with_nan(frame)
    if kind == "table":
        connection.from_df(frame).create(path.name)
        return path.name
    if kind == "csv":
        frame.to_csv(path := path.with_suffix(".csv"), index=False)
    else:
        pq.write_table(with_nan(frame), path := path.with_suffix(".parquet"), row_group_size=500)
    return path


def answers(name, setting, sources, connection):
    """The tables of a fit, a calculation and its contributions."""
    case, options = CASES[name]
    options = options | {"segment_by": "group" if setting.get("segments") else None}
    options |= {"sample_weight": "w"} if setting.get("weights") and case in WEIGHTED else {}
    options |= {"chunk_size": setting["size"], "timestamp_column_name": "ts"} if "size" in setting else {}
    calculator = build(case, **options, connection=connection).fit(sources[0])
    tables = [long(calculator.calculate(sources[1]), "all")]
    if case in WITH_ROWS:
        result = calculator.calculate(sources[1], include_instance_metrics=True, identifier_column_name="id")
        tables += [long(result), result.to_instance_df()]
    return tables


def force(monkeypatch, setting, then):
    facts = {name: setting[name] for name in ("distinct_scores", "rows") if name in setting}
    plan_as_if(monkeypatch, then, **facts)
    monkeypatch.setattr(Session, "memory_limit", lambda _: setting["memory"])
    monkeypatch.setattr(planner, "LOOK_FROM", 0)
    monkeypatch.setattr(planner, "LARGE_CHUNK", 0)


def compare(name, kind, changes, monkeypatch, tmp_path, connection):
    """Holds each change of the chosen plans to the plain plan, and returns the chosen ones."""
    setting, chosen = SETTINGS[kind], []
    sources = [as_source(kind, data_of(seed, **setting), tmp_path / f"data_{seed}", connection) for seed in (1, 2)]
    force(monkeypatch, setting, lambda plan: chosen.append(plan) or Plan.plain())
    expected = answers(name, setting, sources, connection)
    for change in changes(chosen):
        force(monkeypatch, setting, change)
        for pair in zip(answers(name, setting, sources, connection), expected, strict=True):
            assert_same(*pair, tolerance=1e-8)
    return chosen


@pytest.mark.matrix("binary", "cbpe")
@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize("name", [name for name in CASES if name != "wide"])
def test_the_chosen_plan_gives_the_plain_plans_answers(name, kind, monkeypatch, tmp_path, connection):
    assert compare(name, kind, lambda _: [lambda plan: plan], monkeypatch, tmp_path, connection)


# A case in which each field is chosen.
FIELDS = {
    ("countable", "parquet"): "pieces pieces_in_place order_by_identifier cells part_type chunk_is_part",
    ("estimated ranks", "parquet"): "count_ranks integer_sums positives_only labels_complete",
    ("countable multiclass", "table"): "scores_complete",
    ("median", "table"): "in_order one_formula",
    ("median", "arrow"): "quantile_rows",
    ("median", "large parquet"): "bracket_medians copy_rows",
    ("by variance", "table"): "quick_variance",
    ("wide", "table"): "column_batches",
    ("drift", "large parquet"): "grid_bins",
    ("reconstruction", "table"): "listed_levels spelled_products",
}


def test_no_field_goes_untested():
    """`partial_sums` needs a cluster, and tests/cluster holds it to the answers of one machine."""
    fields = {field.name for field in dataclasses.fields(Plan)}
    assert fields == {"why", "partial_sums", *" ".join(FIELDS.values()).split()}


@pytest.mark.parametrize(("name", "kind"), FIELDS)
def test_each_choice_holds_without_the_others(name, kind, monkeypatch, tmp_path, connection):
    fields = FIELDS[name, kind].split()

    def alone(field):
        kept = {field, "pieces"} if field == "pieces_in_place" else {field}
        return lambda plan: Plan(**{one: getattr(plan, one) for one in kept})

    chosen = compare(name, kind, lambda _: map(alone, fields), monkeypatch, tmp_path, connection)
    assert set(fields) <= {field for plan in chosen for field in plan.why}


@pytest.mark.parametrize("case", ["binary", "cbpe"])
def test_effects_and_slices_are_the_same_under_each_plan(case, monkeypatch):
    def outcomes():
        result = build(case, metrics=COUNTABLE).fit(data_of(1)).calculate(data_of(2))
        worst = [result.worst_rows(name, 2_400).sort_values("row_index")[["row_index", "effect"]] for name in RANKED]
        return worst + [result.explain(name, by="colour", chunk=[0, 1]).breakdown("colour") for name in RANKED]

    plan_as_if(monkeypatch, lambda _: Plan.plain())
    expected = outcomes()
    for distinct in (1, 0):
        plan_as_if(monkeypatch, distinct_scores=distinct)
        for pair in zip(outcomes(), expected, strict=True):
            assert_same(*pair)


@pytest.mark.parametrize("shuffled", [False, True])
def test_pieces_read_a_shuffled_file_once_and_an_ordered_one_in_place(shuffled, monkeypatch, tmp_path):
    force(monkeypatch, {"memory": LITTLE}, lambda plan: plan)
    data_of(2, shuffled=shuffled).to_parquet(tmp_path / "a.parquet")
    result = build("binary", metrics=RANKED).calculate(tmp_path / "a.parquet", include_instance_metrics=True)
    scoring = [one for one in result.statements if one.startswith(("CREATE", "INSERT")) and "a.parquet" in one]
    assert len(result.plan.pieces) == 4 and len(scoring) == (1 if shuffled else 4)
    assert "pieces = 4: 2,400 rows do not fit in memory" in repr(result.plan)


def test_pieces_lose_no_row_when_the_clocks_go_back(monkeypatch, tmp_path):
    minutes = np.sort(np.random.default_rng(0).choice(200, 120, replace=False)).repeat(20)
    times = pa.array(
        np.datetime64("2024-10-26T23:30", "us") + minutes.astype("timedelta64[m]"), pa.timestamp("us", "UTC")
    )
    pq.write_table(pa.table({"ts": times, "x": np.arange(2_400.0)}), tmp_path / "a.parquet")
    calculator = build("median", column_names="x", chunk_period="min", timezone="Europe/Paris")
    expected = calculator.calculate(tmp_path / "a.parquet")
    force(monkeypatch, {"memory": LITTLE / 3}, lambda plan: dataclasses.replace(plan, pieces_in_place=True))
    result = calculator.calculate(tmp_path / "a.parquet")
    assert len(result.plan.pieces) > 3
    assert_same(long(result), long(expected))


@pytest.mark.matrix("cbpe", "drift")
@pytest.mark.parametrize(
    ("case", "memory"),
    [*((case, AMPLE) for case in EVERY if case not in ("dle", "domain")), ("cbpe", LITTLE), ("drift", LITTLE)],
)
def test_the_printed_sql_runs_as_it_is(case, memory, monkeypatch, tmp_path):
    force(monkeypatch, {"memory": memory}, lambda plan: plan)
    data_of(2).to_csv(tmp_path / "a.csv", index=False)
    result = (
        build(case, segment_by="group")
        .fit(data_of(1))
        .calculate(tmp_path / "a.csv", include_instance_metrics=case in WITH_ROWS)
    )
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as fresh:
        again = fresh.execute(result.sql).df().sort_values(["place", "component"])
    fields = ["chunk_key", "metric", "value", "upper_threshold", "sampling_error"]
    assert_same(again[fields], long(result)[fields])
