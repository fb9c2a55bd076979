"""The macros and exported SQL give the Python API's numbers, in DuckDB's own client."""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from samples import (
    DISTANCES,
    EVERY,
    WITH_ROWS,
    assert_close,
    assert_same,
    build,
    duckdb_client,
    long,
    needs,
    sample,
    with_nan,
)

import apportion
from apportion import macros
from apportion.metrics import catalogue

DATA = sample(2, gaps=True).assign(w=lambda frame: frame["w"] + 0.5)
READ_MACROS = f".read '{macros.MACROS_FILE}'"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")
    pq.write_table(with_nan(DATA), folder / "data.parquet")
    return folder


def ask(folder, *queries, first=READ_MACROS):
    done = duckdb_client(
        first, *(f"COPY ({query}) TO 'answer{at}.parquet';" for at, query in enumerate(queries)), cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return [pd.read_parquet(folder / f"answer{at}.parquet") for at in range(len(queries))]


def test_templates_keep_to_120_columns():
    lines = [line for path in macros.MACROS_FILE.parent.rglob("*.jinja") for line in path.read_text().splitlines()]
    assert lines and not [line for line in lines if len(line) > 120]


def test_the_macros_file_is_fresh():
    assert macros.MACROS_FILE.read_text(encoding="utf-8") == macros.generate(), "run `make generated`"


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("case", ["binary", "regression"])
def test_aggregate_macros(case, weighted, folder):
    definitions = [
        one for one in (catalogue.CLASSIFICATION if case == "binary" else catalogue.REGRESSION).values() if one.macro
    ]
    columns = {one.name: "y, p" if one.needs == "predictions" else "y, s" for one in definitions if one.needs}
    weight = ", sample_weight := w" * weighted
    calls = [f"{one.macro}({columns.get(one.name, 'price, guess')}{weight}) AS {one.name}" for one in definitions]
    (found,) = ask(folder, f"SELECT {', '.join(calls)} FROM 'data.parquet' GROUP BY ts::DATE ORDER BY ts::DATE")
    expected = build(case, metrics=list(found), sample_weight="w" if weighted else None).calculate(DATA)
    assert_close(found.to_numpy().ravel(), long(expected)["value"])


WITHOUT_MACRO = [name for name, metric in catalogue.CLASSIFICATION.items() if not metric.macro]
TABLE_MACROS = {
    "binary": ("classification", "y_true := y, y_pred := p, y_score := s"),
    "regression": ("regression", "y_true := price, y_pred := guess"),
    "multiclass": (
        "multiclass",
        "y_true := kind, y_pred := said, classes := ['c', 'a', 'b'], y_scores := [s_c, s_a, s_b]",
    ),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("case", TABLE_MACROS)
def test_table_macros(case, weighted, folder):
    name, arguments = TABLE_MACROS[case]
    arguments += """, chunk := date_trunc('day', ts), segment := "group" """ + ", sample_weight := w" * weighted
    chunks, rows = ask(
        folder,
        f"FROM {name}_metrics('data.parquet', {arguments})",
        f"FROM {name}_contributions('data.parquet', id := id, {arguments}) ORDER BY id",
    )
    result = build(case, segment_by="group", sample_weight="w" if weighted else None).calculate(
        DATA, include_instance_metrics=True
    )
    expected = (
        long(result)
        .query("metric not in @WITHOUT_MACRO")
        .rename(columns={"chunk_start_date": "chunk", "group": "segment"})
    )
    assert list(chunks) == ["chunk", "segment", "metric", "value", "rows_used"]
    assert_same(*(table[list(chunks)].sort_values(list(chunks)[:3]) for table in (chunks, expected)))
    contributions = list(rows)[4:]
    assert len(contributions) >= 8 and rows["id"].tolist() == DATA["id"].tolist()
    assert_same(rows[contributions], result.to_instance_df()[contributions])


def test_the_binary_macros_take_a_score_without_a_prediction(connection):
    apportion.install_macros(connection)
    connection.register("data", DATA)
    options = {"metrics": ["roc_auc", "f1"], "y_pred": None, "decision_threshold": 0.3, "chunk_number": 1}
    expected = build("binary", **options).calculate(DATA, include_instance_metrics=True)
    alone, cut = (
        connection.sql(f"FROM classification_metrics('data', y, y_score := s{more})").df().set_index("metric")["value"]
        for more in ("", ", decision_threshold := 0.3")
    )
    assert_close(cut[["roc_auc", "f1"]], long(expected)["value"])
    assert_close(alone[["roc_auc", "f1"]], [cut["roc_auc"], np.nan])
    rows = connection.sql("FROM classification_contributions('data', y, y_score := s) ORDER BY row_index").df()
    assert_close(rows["roc_auc_contribution"], expected.to_instance_df()["roc_auc_contribution"])


OLDER = """import duckdb, json, sys
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
assert duckdb.__version__.startswith(sys.argv[1])
connection.execute(open(sys.argv[2], encoding="utf-8").read())
for at, query in enumerate(json.load(sys.stdin)):
    connection.execute(f"COPY ({query}) TO 'older{at}.parquet'")"""


@pytest.fixture(scope="module")
def queries_and_answers(folder):
    queries = [
        "SELECT roc_auc_score(y, s), f1_score(y, p), accuracy_score(kind, said), r2_score(x, z) FROM 'data.parquet'"
    ]
    for name, arguments in TABLE_MACROS.values():
        arguments += ', chunk := ts::DATE, segment := "group"'
        queries += [
            f"FROM {name}_metrics('data.parquet', {arguments}, sample_weight := w)",
            f"FROM {name}_contributions('data.parquet', id := id, {arguments}) ORDER BY id",
        ]
    for case in [case for case in EVERY if case not in ("dle", "domain")]:
        options = {"categorical_methods": "psi"} if case == "drift" else {}
        calculator = build(case, segment_by="group", **options).fit(sample(1))
        queries.append(calculator.to_sql(folder / "data.parquet"))
        if case in ("binary", "cbpe multiclass", "std"):
            rows = calculator.to_sql(folder / "data.parquet", include_instance_metrics=True)
            queries.append(f"FROM ({rows}) ORDER BY row_index")
    return queries, ask(folder, *queries)


@pytest.mark.parametrize("version", ["1.4", "1.5"])
def test_older_duckdb_gives_the_same_answers(version, queries_and_answers, folder):
    library, (queries, answers) = Path(sys.prefix) / f"duckdb-{version}", queries_and_answers
    needs(library.exists(), f"DuckDB {version}, which `make .venv/duckdb-{version}` installs")
    command = [sys.executable, "-c", OLDER, version, macros.MACROS_FILE]
    options = {"cwd": folder, "env": {"PYTHONPATH": str(library)}, "capture_output": True, "text": True}
    done = subprocess.run(command, input=json.dumps(queries), **options)
    assert done.returncode == 0, done.stderr
    for at, expected in enumerate(answers):
        found = pd.read_parquet(folder / f"older{at}.parquet")
        assert_same(found.set_axis(expected.columns, axis=1), expected)


def test_macros_read_any_two_labels_and_columns_named_like_their_own(connection):
    apportion.install_macros(connection)
    connection.register("data", DATA.dropna(subset=["y", "p", "s"]))
    connection.execute(
        "CREATE TABLE cells AS SELECT y AS x, p AS chunk, s AS w, y AS y_true, ts::DATE AS positive FROM data"
    )
    expected = long(
        build("binary", metrics=["roc_auc", "f1"], chunk_number=1).calculate(DATA.dropna(subset=["y", "p", "s"]))
    )["value"]
    for spell, more in (
        ("{}::BOOLEAN", ""),
        ("2 * {} - 1", ""),
        ("['no', 'yes'][{}::INT + 1]", ", pos_label := 'yes'"),
        ("2 - {}", ", pos_label := 1"),
    ):
        truth, predicted = spell.format("x"), spell.format("chunk")
        assert_close(
            connection.sql(
                f"SELECT roc_auc_score({truth}, w{more}), f1_score({truth}, {predicted}{more}) FROM cells"
            ).fetchall()[0],
            expected,
        )
        table = connection.sql(
            f"FROM classification_metrics('cells', y_true := {truth}, y_pred := {predicted}, y_score := w{more})"
        ).df()
        assert_close(table.set_index("metric")["value"][["roc_auc", "f1"]], expected)
    assert (
        len(
            connection.sql("FROM classification_metrics('cells', y_true := y_true, y_pred := chunk, chunk := positive)")
        )
        == 3 * 13
    )
    without_scores = connection.sql(
        "FROM multiclass_metrics('data', y_true := kind, y_pred := said) WHERE metric = 'accuracy'"
    ).df()
    assert_close(without_scores["value"], connection.sql("SELECT accuracy_score(kind, said) FROM data").fetchall()[0])


@pytest.mark.parametrize(
    ("positives", "negatives", "gaps", "pos_label"),
    [
        (["yes", "Yes ", "YES\t"], ["no", " No"], ["NA", "", "n/a"], "yes"),
        (["1", "1.0", "TRUE", " +1"], ["0", "0,00", "false"], ["NA", "null"], None),
        (["fraud"], ["none", "None"], [""], "fraud"),
    ],
)
def test_labels_are_read_alike_by_the_api_the_macros_and_exported_sql(
    positives, negatives, gaps, pos_label, connection
):
    clean = sample(2)[["y", "p", "s"]].assign(y=lambda frame: frame["y"].mask(frame.index % 9 == 0))

    def spelled(column, kinds):
        options = (gaps if value != value else positives if value else negatives for value in clean[column])
        return [words[at % min(kinds, len(words))] for at, words in enumerate(options)]

    apportion.install_macros(connection)
    connection.from_df(clean.assign(y=spelled("y", 1), p=spelled("p", 1))).create("data")
    options = {"metrics": ["roc_auc", "f1", "accuracy"], "chunk_number": 1}
    calculator = build("binary", **options, pos_label=pos_label, connection=connection)
    exported = calculator.to_sql("data")
    connection.execute("DROP TABLE data")
    connection.from_df(clean.assign(y=spelled("y", 4), p=spelled("p", 4))).create("data")
    expected, more = (
        long(build("binary", **options).calculate(clean))["value"],
        f", pos_label := '{pos_label}'" * bool(pos_label),
    )
    table = connection.sql(f"FROM classification_metrics('data', y, p, y_score := s{more})").df().set_index("metric")
    aggregates = f"SELECT roc_auc_score(y, s{more}), f1_score(y, p{more}), accuracy_score(y, p) FROM data"
    assert_close(long(calculator.calculate("data"))["value"], expected)
    assert_close(connection.sql(exported).df()["value"], expected)
    assert_close(table["value"][options["metrics"]], expected)
    assert_close(connection.sql(aggregates).fetchall()[0], expected)


@pytest.mark.parametrize("names", [["1", "2.0", "3", "NA"], ["cat", "dog", "NA", ""]])
def test_classes_are_read_alike_by_the_api_and_the_macros(names, connection):
    picks = np.random.default_rng(0).integers(0, [[4], [3]], (2, 300))
    connection.from_df(pd.DataFrame(np.array(names)[picks].T, columns=["kind", "said"])).create("data")
    apportion.install_macros(connection)
    calculator = build(
        "multiclass", metrics=["accuracy", "f1"], y_pred_proba=None, chunk_number=1, connection=connection
    )
    expected = long(calculator.calculate("data"))["value"]
    assert_close(
        connection.sql("FROM multiclass_metrics('data', kind, said)")
        .df()
        .set_index("metric")["value"][["accuracy", "f1"]],
        expected,
    )
    assert_close(connection.sql("SELECT accuracy_score(kind, said) FROM data").fetchall()[0], expected[:1])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT f1_score(kind, said) FROM data", "pos_label"),
        ("SELECT recall_score(y + 1, p + 1) FROM data", "pos_label"),
        ("SELECT roc_auc_score(kind, s, pos_label := 'a') FROM data", "b and c"),
        ("SELECT roc_auc_score(y - p, s) FROM data", "-1 and 0"),
        ("SELECT accuracy_score(y, s) FROM data", "holds scores"),
        ("SELECT log_loss(y, x) FROM data", "outside"),
        ("SELECT mean_squared_error(x, z, sample_weight := -w) FROM data", "negative"),
        ("FROM classification_metrics('data', y_true := kind, y_pred := said)", "pos_label"),
        ("FROM classification_contributions('data', y_true := kind, y_pred := said, pos_label := 'a')", "b and c"),
        ("FROM multiclass_metrics('data', y_true := kind, y_pred := said, classes := ['a', 'b'])", "c is not among"),
        (
            "FROM multiclass_metrics('data', y_true := kind, y_pred := said, "
            "classes := ['a', 'b', 'c'], y_scores := [s_a])",
            "one score for each",
        ),
    ],
)
def test_macros_refuse_what_they_cannot_interpret(query, message, connection):
    apportion.install_macros(connection)
    connection.register("data", DATA)
    with pytest.raises(duckdb.Error, match=message):
        connection.sql(query).fetchall()


def test_macros_on_a_read_only_database_and_at_the_corners(tmp_path):
    duckdb.connect(tmp_path / "a.duckdb").close()
    with duckdb.connect(tmp_path / "a.duckdb", read_only=True) as connection:
        apportion.install_macros(connection)
        corners = "SELECT r2_score(0.1, 0.2), roc_auc_score(range % 2, 0.3), roc_auc_score(1, range),"
        corners += " r2_score(1e9 + range / 64, 1e9 + 1 / 64) FROM range(3)"
        assert connection.sql(corners).fetchall() == [(0, 0.5, None, 0)]


@pytest.mark.parametrize("case", [case for case in EVERY if case not in ("dle", "domain")])
def test_exported_sql(case, folder):
    options = {"categorical_methods": DISTANCES["categorical_methods"][1:]} if case == "drift" else {}
    calculator = build(case, segment_by="group" if len(case) % 2 else None, **options).fit(sample(1, gaps=True))
    queries = [calculator.to_sql(folder / "data.parquet")]
    if case in WITH_ROWS:
        queries.append(
            calculator.to_sql(folder / "data.parquet", include_instance_metrics=True, identifier_column_name="id")
        )
    chunks, *rows = ask(folder, *queries, first="")
    result = calculator.calculate(DATA, include_instance_metrics=case in WITH_ROWS, identifier_column_name="id")
    assert_same(chunks, long(result).drop(columns="label"))
    for table in rows:
        assert_same(table.sort_values("id"), result.to_instance_df())


def test_an_exported_view_follows_its_table_and_checks_it(connection):
    calculator = build("cbpe", chunk_number=3, timestamp_column_name="ts").fit(sample(1))
    connection.from_df(sample(3)).create("scored")
    connection.execute(f"CREATE VIEW monitored AS {calculator.to_sql('scored')}")
    connection.from_df(DATA.astype({"y": "Int64", "p": "Int64"})).insert_into("scored")
    assert_same(
        connection.table("monitored").df()[["value", "realized"]],
        long(calculator.estimate(connection.table("scored")))[["value", "realized"]],
    )
    connection.execute("UPDATE scored SET y = 7 WHERE id = 7")
    with pytest.raises(duckdb.Error, match="a label other than 0, 1"):
        connection.table("monitored").fetchall()


def test_an_export_over_csv_files_sees_new_ones(tmp_path, connection):
    DATA[:300].to_csv(tmp_path / "1.csv", index=False)
    calculator = build("regression")
    query = calculator.to_sql(str(tmp_path / "*.csv"))
    DATA[300:].to_csv(tmp_path / "2.csv", index=False)
    assert_close(connection.sql(query).df()["value"], long(calculator.calculate(DATA))["value"])


@pytest.mark.parametrize("case", ["dle", "domain", "drift"])
def test_what_needs_python_says_so(case):
    with pytest.raises(apportion.InvalidArgumentsError, match="needs Python at run time"):
        build(case).fit(DATA).to_sql("scored")


def test_the_regression_macro_survives_a_mean_that_dwarfs_the_spread(connection):
    apportion.install_macros(connection)
    data = DATA.assign(**{name: DATA[name] / 100 + 1e9 * (DATA["group"] == "east") for name in ("price", "guess")})
    connection.register("data", data)
    found = connection.sql("""FROM regression_metrics('data', y_true := price, y_pred := guess, segment := "group")""")
    assert_close(
        found.df()["value"], long(build("regression", segment_by="group", chunk_number=1).calculate(data))["value"]
    )


@pytest.mark.parametrize("task", ["classification", "multiclass", "regression"])
def test_rows_are_numbered_where_they_have_no_identifier(task, connection):
    apportion.install_macros(connection)
    connection.execute("CREATE TABLE few AS SELECT 'row ' || range AS name, range % 2 AS y FROM range(3)")
    query = f"SELECT id, row_index FROM {task}_contributions('few', y, y{{}}) ORDER BY ALL"
    assert connection.sql(query.format("")).fetchall() == [(None, at) for at in range(3)]
    assert connection.sql(query.format(", id := name")).fetchall() == [(f"row {at}", None) for at in range(3)]
