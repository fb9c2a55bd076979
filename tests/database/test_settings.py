"""The user's database may be set up in any way, and is left as it was."""

import functools

import duckdb
import pyarrow as pa
import pytest
from samples import WITH_ROWS, assert_same, build, long, sample

import apportion

pytestmark = pytest.mark.filterwarnings("ignore:The segments")

CASES = ["binary", "binary all", "regression", "cbpe", "unseen", "median", "std", "drift", "categorical"]
LOCK = "lock_configuration = true"
DIVIDING = ["integer_division = true", "ieee_floating_point_ops = false"]
# Harmless ones go together, to keep this quick.
IN_ANY_SQL = [
    "default_order = 'desc'; default_null_order = 'nulls_first'; preserve_insertion_order = false",
    "scalar_subquery_error_on_multiple_rows = true; enable_optimizer = false",
    "TimeZone = 'Asia/Kathmandu'; disable_timestamptz_casts = true; errors_as_json = true",
    "dialect_compatibility_mode = 'spark'; parquet_can_have_nan = true; arrow_large_buffer_size = true",
]
COLLATION = "default_collation = 'nocase'"
CALENDAR = "Calendar = 'hebrew'"
ON_OUR_CURSOR = [
    COLLATION,
    CALENDAR,
    "preserve_identifier_case = 'uppercase'",
    "arrow_lossless_conversion = true; arrow_output_version = '1.5'; arrow_output_list_view = true",
]


def opened(settings=""):
    """With categories that differ only in case, zoned times, and a segment of one class on the first day."""
    connection = apportion.connect()
    for seed, name in enumerate(["reference", "analysis"]):
        data = sample(seed, 240, gaps=True).replace({"west": "East", "blue": "Red", "new 1": "GREEN"})
        data.loc[(data["group"] == "East") & (data.index < 80), ["y", "p"]] = 0
        data = data.assign(ts=data["ts"].dt.tz_localize("UTC")).astype({"y": "Int64", "p": "Int64"})
        connection.from_df(data).create(name)
    for setting in filter(None, settings.split("; ")):
        connection.execute(f"SET GLOBAL {setting}")
    return connection


def calculator(case, connection):
    options = {"categorical_methods": ["psi", "l_infinity", "hellinger"]} if case == "drift" else {}
    return build(case, segment_by="group", timezone="Europe/Paris", connection=connection, **options).fit("reference")


def tables(connection):
    for case in CASES:
        result = calculator(case, connection).calculate("analysis", include_instance_metrics=case in WITH_ROWS)
        yield long(result, "all")
        yield result.to_instance_df() if case in WITH_ROWS else result.to_distribution_df()


@functools.cache
def usual_tables():
    return list(tables(opened()))


@pytest.mark.parametrize("settings", [*ON_OUR_CURSOR, *(f"{one}; {LOCK}" for one in [*DIVIDING, *IN_ANY_SQL])])
def test_settings_change_no_answer_and_stay_as_they_were(settings):
    with opened(settings) as connection:
        before = connection.sql("FROM duckdb_settings()").fetchall()
        for found, usual in zip(tables(connection), usual_tables(), strict=True):
            assert_same(found, usual)
        assert connection.sql("FROM duckdb_settings()").fetchall() == before


@functools.cache
def queries():
    connection = opened()
    fitted = {case: calculator(case, connection) for case in CASES if case != "categorical"}
    named = "'analysis', y_true := y, y_pred := p, y_score := s, chunk := id // 300"
    return [
        *(one.to_sql("analysis") for one in fitted.values()),
        *(one.to_sql("analysis", include_instance_metrics=True) for case, one in fitted.items() if case in WITH_ROWS),
        f"FROM classification_metrics({named})",
        f"FROM classification_contributions({named})",
        "SELECT roc_auc_score(y, s), f1_score(y, p), r2_score(id, w) FROM analysis",
    ]


@functools.cache
def answers(settings):
    with opened(settings) as connection:
        apportion.install_macros(connection)
        frames = [connection.sql(query).df() for query in queries()]
    return [frame.sort_values("row_index") if "row_index" in frame else frame for frame in frames]


@pytest.mark.parametrize("settings", [*IN_ANY_SQL, *DIVIDING, COLLATION])
def test_settings_change_no_answer_of_exported_sql_or_macros(settings):
    for found, usual in zip(answers(settings), answers(""), strict=True):
        assert_same(found, usual)


def test_exported_sql_refuses_another_calendar():
    with pytest.raises(duckdb.Error, match="SET Calendar = 'gregorian'"):
        answers(CALENDAR)


@pytest.mark.parametrize("setting", DIVIDING)
def test_a_division_by_zero_on_a_locked_database_names_its_remedy(setting):
    connection = opened(f"{setting}; {LOCK}")
    connection.execute("CREATE VIEW undefined AS SELECT 1e0 / (0 * x) AS x FROM analysis")
    with pytest.raises(apportion.InvalidDataError, match=r"Division by zero.*allowed_configs"):
        build("sum", column_names="x", chunk_number=1, connection=connection).calculate("undefined")


def test_a_locked_database_reads_files(tmp_path):
    sample().to_parquet(tmp_path / "a.parquet")
    with opened(LOCK) as connection:
        assert long(build("rows", connection=connection).calculate(tmp_path))["value"].tolist() == [200] * 3


def test_a_locked_setting_that_matters_is_named_with_its_remedy():
    with pytest.raises(apportion.InvalidArgumentsError, match=r"default_collation = 'nocase'.*allowed_configs"):
        calculator("unseen", opened(f"{COLLATION}; {LOCK}"))
    with opened(f"{COLLATION}; allowed_configs = ['default_collation']; {LOCK}") as connection:
        assert_same(next(tables(connection)), usual_tables()[0])


def begin_with_a_failing_view(connection, before="", after=""):
    connection.execute("CREATE TABLE words AS SELECT 'one' AS word; CREATE TABLE work (done INTEGER)")
    connection.execute(f"{before}; BEGIN; INSERT INTO work VALUES (1); {after}")


VIEW = "VIEW broken AS SELECT CAST(word AS INTEGER) AS x, 2 AS fine FROM words"


@pytest.mark.parametrize(
    ("before", "after"), [(f"CREATE {VIEW}", ""), (f"CREATE TEMP {VIEW}", ""), ("", f"CREATE {VIEW}")]
)
def test_a_failing_view_leaves_the_transaction_open(before, after, connection):
    begin_with_a_failing_view(connection, before, after)
    for source in ("broken", connection.sql("FROM broken").filter("fine > 0")):
        with pytest.raises(apportion.InvalidDataError, match="Could not convert string 'one'"):
            build("sum", column_names="x", chunk_number=1, connection=connection).calculate(source)
    fine = build("sum", column_names="fine", chunk_number=1, connection=connection)
    connection.execute("INSERT INTO words VALUES ('two')")
    assert long(fine.calculate("broken"))["value"].item() == 4
    connection.execute("COMMIT")
    assert connection.sql("FROM work").fetchall() == [(1,)]


def test_a_stream_is_read_once_during_a_transaction(connection):
    streams = [pa.table({"x": [1, 2]}).to_reader() for _ in range(3)]
    connection.register("registered", streams[0])
    connection.from_arrow(streams[1]).create_view("viewed")
    connection.execute("BEGIN")
    calculator = build("sum", column_names="x", chunk_number=1, connection=connection)
    for source in ("registered", "viewed", connection.from_arrow(streams[2])):
        assert long(calculator.calculate(source))["value"].item() == 3


def test_a_failure_in_uncommitted_rows_says_what_became_of_the_transaction(connection):
    begin_with_a_failing_view(connection, f"CREATE {VIEW}; UPDATE words SET word = '1'", "UPDATE words SET word = 'x'")
    with pytest.raises(apportion.InvalidDataError, match=r"(?s)convert string 'x'.*aborted your open transaction"):
        build("sum", column_names="x", chunk_number=1, connection=connection).calculate("broken")
    with pytest.raises(duckdb.TransactionException):
        connection.execute("SELECT 1")
