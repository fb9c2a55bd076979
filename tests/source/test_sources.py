"""What users bring: frames, tables, files and labels."""

import decimal
import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from samples import EVERY, WITH_ROWS, assert_close, assert_same, build, long, sample, with_nan

import apportion

DATA = sample(1, 240, gaps=True)
SMALL = DATA[["id", "ts", "group", "y", "p", "s"]]
METRICS = ["roc_auc", "f1"]


def outcome(data, **options):
    result = build("binary", metrics=METRICS, **options).calculate(data, include_instance_metrics=True)
    return result.to_instance_df().merge(long(result)[["chunk_key", "metric", "value"]], on="chunk_key")


CLEAN = outcome(SMALL)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        with_nan,
        lambda frame: with_nan(frame).to_batches()[0],
        lambda frame: with_nan(frame).to_reader(50),
        lambda frame: pyarrow.dataset.dataset(with_nan(frame)),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.set_axis([5, 3, 3] * 80),
        lambda frame: frame.astype({"y": "boolean", "p": "category"}),
        lambda frame: frame.assign(y=frame["y"] * 2 - 1, p=frame["p"] * 2 - 1),
        lambda frame: frame.assign(y=frame["y"].map({0: "False", 1: "TRUE"}), p=frame["p"].map({0: "0", 1: 1.0})),
        lambda frame: frame.assign(s=[None if np.isnan(s) else decimal.Decimal(f"{s:.2f}") for s in frame["s"]]),
        lambda frame: frame.astype({"s": "float32", "y": "UInt8"}),
        lambda frame: frame.rename(columns=str.upper),
        lambda frame: frame.assign(S=0.5, other=[object()] * 240)[["S", *frame, "other"]],
    ],
)
def test_frames(convert):
    assert_same(outcome(convert(SMALL)), CLEAN)


def test_tables_views_and_relations(connection):
    connection.from_arrow(with_nan(SMALL)).create("odd name")
    connection.execute("""CREATE SCHEMA s;
        CREATE TABLE s.t AS SELECT * REPLACE (try(y::TINYINT)::VARCHAR::ENUM('0', '1') AS y) FROM "odd name";
        CREATE VIEW v AS FROM s.t; CREATE TABLE shadowed AS FROM v LIMIT 1; CREATE TEMP TABLE shadowed AS FROM v""")
    connection.register("registered", SMALL)
    for name in ("odd name", "s.t", "V", "shadowed", "registered"):
        assert_same(outcome(name, connection=connection), CLEAN)
    assert_same(outcome(connection.table("v")), CLEAN)
    with apportion.connect() as other:
        assert_same(outcome(connection.table("v"), connection=other), CLEAN)
    with pytest.raises(apportion.InvalidArgumentsError, match="Did you mean 'shadowed'"):
        outcome("shadowd", connection=connection)


def test_source_order_survives_a_database_that_does_not_keep_it(connection, tmp_path):
    connection.execute("SET preserve_insertion_order = false")
    connection.execute(f"COPY (SELECT range AS x FROM range(400000) ORDER BY x) TO '{tmp_path}/x.csv'")
    for source in (tmp_path / "x.csv", connection.sql("SELECT range AS x FROM range(400000) ORDER BY x")):
        result = build("avg", column_names="x", chunk_number=4, connection=connection).calculate(
            source, include_instance_metrics=True
        )
        assert result.to_instance_df()["x_contribution"].tolist() == list(range(400_000))


@pytest.mark.matrix
@pytest.mark.parametrize("case", EVERY)
def test_every_calculator_reads_csv_json_and_hidden_nan_alike(case, tmp_path, connection):
    pq.write_table(with_nan(DATA), tmp_path / "nan.parquet")
    DATA.to_csv(tmp_path / "data.csv", sep=";", decimal=",", index=False)
    (tmp_path / "data.jsonl").write_text(pl.from_pandas(DATA).write_ndjson())
    expected = long(build(case).fit(DATA).calculate(DATA), "all")
    assert_same(long(build(case).fit(tmp_path / "data.csv").calculate(tmp_path / "nan.parquet"), "all"), expected)
    relation = connection.read_parquet(str(tmp_path / "nan.parquet"))
    assert_same(long(build(case).fit(relation).calculate(tmp_path / "data.jsonl"), "all"), expected)


CSV = SMALL.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
FITTED = build("binary", metrics=METRICS).fit(SMALL)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", "\t"),
        CSV.replace("\n", "\r\n", 9),
        CSV.replace("\n", "\n   \n", 2),
        CSV.replace(",", " | "),
        CSV.replace(",", ";").replace(".", ","),
        "Loans, March\n\n" + CSV,
        "Loans,,,,,\n,,,,,\n" + CSV + ",,,,,\n\n",
        f"{HEADER.upper()}\n\n" + BODY.replace("\n", "\n\n"),
        SMALL.to_csv(index=False, na_rep="NA"),
        SMALL.to_csv(index=True, na_rep="N/A", quoting=1),
        SMALL.to_csv(index=False, date_format="%d %b %Y %H:%M"),
    ],
    ids=range(12),
)
def test_csv_as_people_save_it(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert_same(outcome(tmp_path / "a.csv"), CLEAN)
    assert_same(long(FITTED.calculate(tmp_path / "a.csv")), long(FITTED.calculate(SMALL)))


@pytest.mark.parametrize(
    ("last", "options", "total"),
    [
        ("2.5;1.5", {}, 102.5),
        ("nan;1.5", {}, 100),
        ("NA;1.5", {}, 100),
        ("2,500.5;1.5", {}, 2_600.5),
        ("2.500;1.5", {"decimal_separator": ","}, 2_600),
    ],
)
def test_a_fitted_calculator_reads_a_late_odd_number_as_any_other(last, options, total, tmp_path):
    (tmp_path / "a.csv").write_text("x;z\n" + "1;2\n" * 100 + last)
    calculator = build("sum", column_names="x", chunk_number=1).fit(DATA)
    assert long(calculator.calculate(tmp_path / "a.csv", **options))["value"].tolist() == [total]
    (tmp_path / "a.csv").write_text("x;z\n1.500;0,5\n")  # Another column shows that the point groups thousands.
    assert long(calculator.calculate(tmp_path / "a.csv"))["value"].tolist() == [1_500]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "1,2024-03-05,east,1\n", "Line: 242"),
        (CSV + "1,2024-03-05,east,1,1,0.5,9\n", "Line: 242"),
        (CSV + "1,2024-03-05,east,1,1,high\n", "'s' has text that is not a number in 1 row, such as 'high'"),
        (CSV.replace("east", "ést").encode("cp1252"), "encoding="),
        (CSV.encode("utf-16"), "encoding="),
        (CSV.encode("utf-16-be"), "encoding="),
        ('ts,y,p,s\n2024-01-01,1,1,"1,234"\n', "decimal_separator"),
        (CSV.replace("group", "s"), "two columns called 's'"),
        ("", "empty"),
        (HEADER, "0 rows"),
    ],
    ids=range(10),
)
def test_csv_that_cannot_be_trusted(content, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    for read in (outcome, FITTED.calculate):
        with pytest.raises(apportion.InvalidDataError, match=message):
            read(tmp_path / "a.csv")


def test_encodings_compression_and_late_decimals(tmp_path):
    (tmp_path / "a.csv").write_bytes(CSV.encode("utf-16"))
    assert_same(outcome(tmp_path / "a.csv", encoding="utf-16"), CLEAN)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    assert_same(outcome(tmp_path / "a.csv.gz"), CLEAN)
    (tmp_path / "b.csv").write_text("x,z\n" + "1,1\n" * 120_000 + '0.7,"1,234.5"\n')
    assert_close(long(build("sum", chunk_number=1).calculate(tmp_path / "b.csv"))["value"], [120_000.7, 121_234.5])


def test_identifiers_and_segments_stay_as_written(tmp_path):
    (tmp_path / "a.csv").write_text("id,region,version,x\n007,NA,1.10,1\n7,EU,1.1,2\n")
    calculator = build("avg", column_names="x", chunk_number=1, segment_by=["region", "version"])
    rows = calculator.calculate(
        tmp_path / "a.csv", include_instance_metrics=True, identifier_column_name="id"
    ).to_instance_df()
    assert rows[["id", "region", "version"]].to_numpy().tolist() == [["007", "NA", "1.10"], ["7", "EU", "1.1"]]


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_globs_folders_lists_and_odd_paths(ending, tmp_path):
    folder = tmp_path / "it's [1]" / "y=9"
    folder.mkdir(parents=True)
    parts = [SMALL[:100], SMALL[100:][list(SMALL)[::-1]].assign(added=1)]
    paths = [folder / f"part[{index}].{ending}" for index in range(2)]
    for part, path in zip(parts, paths, strict=True):
        getattr(part, f"to_{ending}")(path, index=False)
    (folder / "_SUCCESS").touch()
    for source in (paths, folder, str(tmp_path / f"**/*.{ending}")):
        assert_same(outcome(source), CLEAN)
    getattr(SMALL[:9], f"to_{ending}")(folder / f"part0.{ending}", index=False)
    assert len(outcome(paths[0])) == 200


def test_a_partitioned_folder_supplies_its_column(tmp_path):
    SMALL.dropna(subset="group").to_parquet(tmp_path / "parts", partition_cols=["group"])
    assert set(long(build("rows", segment_by="group").calculate(tmp_path / "parts"))["group"]) == {"east", "west"}


@pytest.mark.matrix
@pytest.mark.parametrize("case", EVERY)
def test_any_column_name_stays_text(case):
    odd = [
        "a b",
        'say "hi"',
        "it's",
        "a.b",
        "{x}",
        "{{ 7 }}",
        "select",
        "chunk",
        "value",
        "w",
        "position",
        "x_0",
        "%s; --",
        "naïve",
        "metric",
    ]
    kind, options = EVERY[case]
    options = options | {"timestamp_column_name": "ts", "chunk_period": "D", "segment_by": "group"}
    read = ["id", "ts", *kind(**options).columns_read(), "group"]
    names = dict(zip(read, np.random.default_rng(len(case)).permutation(odd).tolist(), strict=False)) | {
        "group": "rows"
    }

    def renamed(value):
        if isinstance(value, dict):
            return {key: renamed(item) for key, item in value.items()}
        return (
            [renamed(item) for item in value]
            if isinstance(value, list)
            else names.get(value, value)
            if isinstance(value, str)
            else value
        )

    data = DATA[read].rename(columns=names)
    result = (
        kind(**renamed(options))
        .fit(data)
        .calculate(data, include_instance_metrics=case in WITH_ROWS, identifier_column_name=names["id"])
    )
    assert_close(long(result)["value"], long(kind(**options).fit(DATA).calculate(DATA))["value"])
    assert "source_rows" in result.to_arrow().column_names and len(result.to_df(multilevel=False)) == 18
    assert case not in WITH_ROWS or result.to_instance_df()[names["id"]].tolist() == DATA["id"].tolist()


@pytest.mark.parametrize(
    ("negative", "positive"),
    [("no", "yes"), (2, 1), (1, 2), ("stay", "it's churn"), (1, 0), ("-", "+"), ("None", "Fraud")],
)
def test_other_label_pairs_need_pos_label(negative, positive):
    data = SMALL.assign(y=SMALL["y"].map({0: negative, 1: positive}), p=SMALL["p"].map({0: negative, 1: positive}))
    assert_same(outcome(data, pos_label=positive), CLEAN)
    if negative not in (1, "-", "None") or positive == 2:
        with pytest.raises(apportion.InvalidDataError, match=f"{negative}.*pos_label"):
            outcome(data)


def test_stray_labels_are_named_with_their_counts():
    with pytest.raises(apportion.InvalidDataError, match=r"two labels.* 2 \(3 rows\)"):
        outcome(SMALL.assign(y=SMALL["y"].mask(SMALL.index < 3, 2)))
    with pytest.raises(apportion.InvalidDataError, match=r"two labels.* -1 \(3 rows\)"):
        outcome(SMALL.assign(y=SMALL["y"].mask(SMALL.index < 3, -1)))
    with pytest.raises(apportion.InvalidDataError, match="pos_label is 'yes'"):
        outcome(SMALL, pos_label="yes")
    with pytest.raises(apportion.InvalidDataError, match=r"without a score column: 'd' \(2 rows\)"):
        build("multiclass").calculate(DATA.assign(kind=DATA["kind"].mask(DATA.index < 2, "d")))


@pytest.mark.parametrize("names", [["z'z", 'y "y"', "NA"], [10, 9, 2], [True, 2.5, 7]])
def test_renaming_classes_changes_no_value(names):
    renames = dict(zip("abc", names, strict=True))
    data = DATA.assign(kind=DATA["kind"].map(renames), said=DATA["said"].map(renames))
    options = {"metrics": ["roc_auc", "f1", "log_loss"]}
    ours = build("multiclass", **options, y_pred_proba={renames[name]: f"s_{name}" for name in "abc"}).calculate(data)
    assert_close(long(ours)["value"], long(build("multiclass", **options).calculate(DATA))["value"])


def test_unsigned_and_huge_integers_do_not_overflow():
    data = pa.table({"price": pa.array([1, 2**63], pa.uint64()), "guess": pa.array([2, 2**63], pa.uint64())})
    assert long(build("regression", metrics=["mse"], chunk_number=1).calculate(data))["value"][0] == 0.5


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_bad_weights(weight):
    with pytest.raises(apportion.InvalidDataError, match="weight 'w' is negative, infinite or missing in 1 row"):
        outcome(SMALL.assign(w=[weight] + [1] * 239), sample_weight="w")


@pytest.mark.parametrize("case", ["binary", "cbpe", "regression", "dle"])
def test_late_labels(case, tmp_path):
    truth = EVERY[case][1]["y_true"]
    DATA[["id", truth]].dropna().sample(frac=1, random_state=0).to_csv(tmp_path / "late.csv", index=False)
    calculator = build(case, chunk_size=100).fit(DATA)
    expected = calculator.calculate(DATA, include_instance_metrics=True, identifier_column_name="id")
    for data in (DATA.drop(columns=truth), DATA.assign(**{truth: DATA[truth].where(DATA.index < 50)})):
        result = calculator.calculate(
            data, targets=tmp_path / "late.csv", include_instance_metrics=True, identifier_column_name="id"
        )
        assert_same(result.to_df(), expected.to_df())
        assert_same(result.to_instance_df(), expected.to_instance_df())
    assert_close(
        expected.filter(period="analysis").to_df()["chunk", "targets_missing_rate"],
        DATA[truth].isna().groupby(DATA.index // 100).mean(),
    )


def test_identifiers_must_name_one_row_each():
    calculator, asked = build("binary"), {"include_instance_metrics": True, "identifier_column_name": "id"}
    with pytest.raises(apportion.InvalidDataError, match="repeated in 1 rows of the data, such as 7"):
        calculator.calculate(DATA.assign(id=DATA["id"].mask(DATA.index == 90, 7)), **asked)
    with pytest.raises(apportion.InvalidDataError, match="missing in 1 rows"):
        calculator.calculate(DATA.assign(id=DATA["id"].mask(DATA.index == 0)), **asked)
    with pytest.raises(apportion.InvalidDataError, match="of the targets"):
        calculator.calculate(DATA, targets=pd.concat([DATA, DATA]), **asked)
    with pytest.raises(apportion.InvalidArgumentsError, match="identifier_column_name"):
        calculator.calculate(DATA, targets=DATA)


@pytest.mark.parametrize(
    ("call", "nearest"),
    [
        (lambda: build("avg", column_names="colur").calculate(DATA), "colour"),
        (lambda: build("binary", metrics=["rocauc"]), "roc_auc"),
        (lambda: build("binary", chunk_sise=4), "chunk_size"),
        (lambda: build("binary").calculate(DATA, include_instance_metric=True), "include_instance_metrics"),
        (lambda: build("binary", metrics=["f1"]).calculate(DATA, include_instance_metrics=["F1"]), "f1"),
        (lambda: build("drift", continuous_methods=["wasserstien"]), "wasserstein"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(call, nearest):
    with pytest.raises(apportion.InvalidArgumentsError, match=f"Did you mean '{nearest}'"):
        call()


def test_the_same_categories_in_another_type_are_not_drift(tmp_path, connection):
    days = DATA["ts"].dt.normalize()
    reference = pd.DataFrame(
        {"day": days.dt.date, "flag": DATA["x"] > 0, "bit": DATA["w"] % 2, "tenth": DATA["w"] / 10}
    )
    reference["zoned"] = days.dt.tz_localize("Asia/Tokyo")
    retyped = reference.assign(day=days, flag=reference["flag"] * 1, bit=reference["bit"] == 1).astype(
        {"tenth": "float32"}
    )
    reference.to_csv(tmp_path / "a.csv", index=False)
    for name in reference:
        calculator = build("unseen", column_names=name, segment_by=name, chunk_number=1).fit(reference)
        for data in (retyped, tmp_path / "a.csv"):
            table = long(calculator.calculate(data))
            assert (table["value"] == 0).all() and table["note"].isna().all(), name
    connection.execute("CREATE TABLE floats AS SELECT 1e0 AS bit")
    exported = build("unseen", column_names="bit", chunk_number=1).fit(reference).to_sql("floats")
    assert connection.sql(exported).df()["value"].tolist() == [0]


def test_pandas_intervals_half_floats_and_classes_that_look_like_one_number():
    data = DATA.assign(band=pd.cut(DATA["x"], 3), half=DATA["z"].astype("float16"))
    assert len(build("avg", column_names="half", segment_by="band", chunk_number=1).calculate(data)) == 4
    with pytest.raises(apportion.InvalidDataError, match="'band' has categories that are not plain"):
        build("missing", column_names="band").calculate(pa.table(data))
    versions = pd.DataFrame({"kind": ["1.1", "1.10", "2"], "said": ["1.10", "1.1", "2"]})
    assert_close(
        long(build("multiclass", metrics="accuracy", y_pred_proba=None, chunk_number=1).calculate(versions))["value"],
        [1 / 3],
    )


def test_a_32_bit_score_reaches_its_threshold():
    data = pd.DataFrame({"y": [1], "s": np.float32([0.7])})
    assert (
        long(build("binary", metrics="recall", y_pred=None, decision_threshold=0.7, chunk_number=1).calculate(data))[
            "value"
        ][0]
        == 1
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("NULL", "timestamp in 1 row"),
        ("'infinity'", "timestamp in 1 row"),
        ("'-infinity'", "timestamp in 1 row"),
        ("ts", "two labels"),
    ],
)
def test_parquet_statistics_spare_checks_only_when_they_prove_them(change, message, tmp_path, connection):
    connection.register("small", SMALL.astype({"y": "Int64", "p": "Int64"}))
    connection.table("small").write_parquet(str(tmp_path / "clean.parquet"))
    assert_same(outcome(tmp_path / "clean.parquet"), CLEAN)
    spoilt = f"if(id = 7, {change}, ts) AS ts, if(id = 7 AND {change == 'ts'}, 2, y) AS y"
    connection.sql(f"SELECT * REPLACE ({spoilt}) FROM small").write_parquet(str(tmp_path / "spoilt.parquet"))
    with pytest.raises(apportion.InvalidDataError, match=message):
        outcome(tmp_path / "spoilt.parquet")


@pytest.mark.parametrize("own_column", ["spare", "file_row_number", "file_index"])
def test_rows_are_numbered_through_parquet_files_of_many_row_groups(own_column, tmp_path):
    data = SMALL.assign(**{own_column: 7})
    parts = {"c": data[:70], "empty": data[:0], "a": data[70:75], "b": data[75:]}
    for name, part in parts.items():
        part.to_parquet(tmp_path / f"{name}.parquet", row_group_size=16)
    data.to_parquet(tmp_path / "whole.parquet", row_group_size=16)
    by_size = {"chunk_period": None, "chunk_size": 50}
    for paths in ([tmp_path / f"{name}.parquet" for name in parts], tmp_path / "whole.parquet"):
        assert_same(outcome(paths, **by_size), outcome(SMALL, **by_size))
