import io
import json
import os
import subprocess
import zipfile

import duckdb
import pandas as pd
import pytest
from monitored import CONFIG, DAYS, set_up
from samples import assert_close, build, duckdb_client, installed, long, sample
from test_explain import BROKEN, REFERENCE


def test_metrics_guesses_the_problem_and_prints_each_format(cli):
    DAYS.to_csv("data.csv", index=False)
    for case, columns in (
        ("binary", "--y-true y --y-pred p --y-score s"),
        ("multiclass", "--y-true kind --y-pred said"),
        ("regression", "--y-true price --y-pred guess"),
    ):
        table = pd.read_csv(io.StringIO(cli(f"metrics data.csv {columns} --period D --format csv")))
        assert_close(table["value"], long(build(case, metrics=list(table["metric"].unique())).calculate(DAYS))["value"])
    command = "metrics data.csv --y-true kind --y-score a=s_a --y-score b=s_b --y-score c=s_c"
    command += " --metric roc_auc --threads 1 --memory-limit 1GB"
    (row,) = json.loads(cli(f"{command} --format json"))
    cli(f"{command} -o out.parquet")
    assert pd.read_parquet("out.parquet")["value"].tolist() == [row["value"]]
    assert f"{row['value']:.4g}" in cli(command)


def test_exit_codes_and_errors_without_a_traceback(cli):
    REFERENCE.to_parquet("reference.parquet")
    BROKEN.to_parquet("data.parquet")
    command = "metrics data.parquet --y-true y --y-pred p --period D --reference reference.parquet"
    assert "! " in cli(command)
    cli(f"{command} --fail-on-alert", 3)
    assert cli("metrics data.parquet --y-true yy --y-pred p", 1).startswith(
        "Error: Unknown column 'yy'. Did you mean 'y'?"
    )
    assert "--pos-label" in cli("metrics data.parquet --y-true group --y-score s", 1)
    assert "is an input" in cli(f"{command} -o data.parquet", 1)
    assert "memory_limit" in cli(f"{command} --memory-limit lots", 1)
    assert "apportion init" in cli("run absent.toml", 1)
    cli("metrics data.parquet", 2)
    for name in ("metrics", "init", "run", "incidents", "ack", "sql", "macros", "explain", "report", "demo"):
        assert "Example" in cli(f"{name} --help")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("chunk_period", "chunk_perod", "Did you mean 'chunk_period'"),
        ("y_true", "y_ture", r"key in [monitors.model] 'y_ture'"),
        ("lower =", "lowest =", "Did you mean 'lower'"),
        ('identifier_column_name = "id"', "", "need identifier_column_name"),
        ('problem_type = "classification_binary"', "", "needs the keys 'problem_type'"),
        ("SummaryStatsRowCount", "RowCount", "Unknown calculator"),
        ('data = "', "data = ", "not valid TOML"),
    ],
)
def test_mistakes_in_the_file(old, new, message, cli, tmp_path):
    (tmp_path / "monitor.toml").write_text(CONFIG.format(output="out").replace(old, new))
    assert message in cli("run monitor.toml", 1)


def test_sql_and_macros_run_in_the_client(cli, tmp_path):
    set_up(tmp_path)
    query = cli("sql monitor.toml --monitor model --instances").strip().removesuffix(";")
    done = duckdb_client(cli("macros"), ".mode csv", f"SELECT count(*), accuracy_score(1, 1) FROM ({query}\n);")
    assert done.stdout.split()[-1] == "1800,1.0", done.stderr
    assert cli("sql monitor.toml").count("\nWITH apportion_source") == 2


def test_the_demo_finds_its_fault(cli, tmp_path):
    printed = cli("demo here")
    assert "region = north and channel = mobile" in printed and "The rows that hurt most" in printed
    assert "All metrics" in (tmp_path / "here" / "report.html").read_text(encoding="utf-8")
    slices = json.loads(cli("explain here/monitor.toml --metric accuracy --by region --format json"))
    assert slices[0]["where"] == """"region" = 'north'"""
    cli("report here/monitor.toml -o again.html")
    assert "holds other files" in cli("demo .", 1)


def test_amounts_with_separators_are_not_taken_for_classes(cli, tmp_path):
    (tmp_path / "a.csv").write_text("y;y_pred\n" + "1.250,5;1.000,5\n2.000,5;2.250,5\n" * 10)
    rows = json.loads(cli("metrics a.csv --y-true y --y-pred y_pred --metric mae --format json"))
    assert {row["value"] for row in rows} == {250}


def test_pipes_get_utf8_under_a_windows_code_page(tmp_path):
    sample().assign(group="Zürich").to_csv(tmp_path / "a.csv", index=False)
    command = [installed("apportion"), "metrics", tmp_path / "a.csv", "--y-true", "y", "--y-pred", "p"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*command, "--segment-by", "group"], capture_output=True, env=environment, check=True)
    assert "Zürich" in done.stdout.decode("utf-8")


def test_escape_codes_in_the_data_are_printed_as_text(cli):
    sample().assign(group="\x1b[2J[bold]").to_parquet("a.parquet")
    printed = cli("metrics a.parquet --y-true y --y-pred p --segment-by group")
    assert "\x1b" not in printed and "[2J[bold]" in printed
    assert "\x1b" not in cli("metrics a.parquet --y-true group --y-score s", 1)


def test_segments_that_differ_only_in_case_or_padding_are_kept_apart_with_a_notice():
    data = sample().replace({"group": {"west": "East "}})
    with pytest.warns(UserWarning, match="differ only in letter case or padding"):
        assert long(build("rows", segment_by="group").calculate(data))["group"].nunique() == 2


def test_a_score_that_no_row_has_is_an_error(cli, tmp_path):
    set_up(tmp_path, data=DAYS.assign(s=float("nan")))
    assert "No row has the inputs of 'roc_auc'" in cli("metrics days --y-true y --y-pred p --y-score s", 1)
    assert "No row has the inputs of 'roc_auc'" in cli("run monitor.toml", 1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("report monitor.toml -o results.duckdb", "where the results are stored"),
        ("report monitor.toml -o monitor.toml", "is an input"),
        ("report monitor.toml -o mine.csv", "apportion did not make it"),
        ("metrics days/0*.parquet --y-true y --y-pred p -o days/04.parquet --force", "is an input"),
        ("metrics days --y-true y --y-pred p -o days/04.parquet", "is an input"),
        ("metrics days --y-true y --y-pred p --reference reference.parquet -o reference.parquet", "is an input"),
        ("metrics days --y-true y --y-pred p -o mine.csv", "Use --force"),
        ("metrics days --y-true y --y-pred p -o results.duckdb --format csv --force", "holds stored results"),
        ("explain monitor.toml -o reference.parquet", "is an input"),
        ("init reference.parquet -o reference.parquet --force", "is an input"),
    ],
)
def test_no_command_overwrites_what_it_did_not_make(command, message, cli, tmp_path):
    set_up(tmp_path)
    duckdb.connect("results.duckdb").close()
    (tmp_path / "mine.csv").write_text("a,b\n1,2\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert message in cli(command, 1)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_our_own_files_are_written_again(cli, tmp_path):
    set_up(tmp_path)
    for name in ("out.csv", "out.json", "out.parquet") * 2:
        cli(f"metrics days --y-true y --y-pred p --metric f1 -o {name}")
    assert len(pd.read_csv("out.csv")) == 1


def test_personal_data_stays_out_of_the_draft_the_state_and_the_report(cli, tmp_path):
    for name, rows in (("reference", REFERENCE), ("data", BROKEN)):
        numbers = pd.Series(range(len(rows)), index=rows.index)
        rows = rows.rename(columns={"p": "y_pred"}).assign(id=numbers, phone=4_915_100_000 + 7 * numbers)
        rows["ts"] = rows["ts"].min() + (rows["ts"] - rows["ts"].min()) * 7
        rows["contact"] = [f"person{at % 900}@example.org" for at in numbers]
        rows["remark"] = [f"Caller number {at} said a secret thing" for at in numbers]
        rows.to_parquet(f"{name}.parquet")
    printed = cli("init data.parquet --reference reference.parquet")
    assert all(name in printed for name in ("phone", "contact", "remark"))
    printed = cli("run monitor.toml") + cli("explain monitor.toml --metric accuracy") + cli("report monitor.toml")
    written = [(tmp_path / "report.html").read_bytes(), printed.encode()]
    for state in tmp_path.glob("monitor-state/*.apportion"):
        with zipfile.ZipFile(state) as archive:
            written += [archive.read(name) for name in archive.namelist()]
    assert not [secret for secret in (b"@example.org", b"secret thing", b"4915100") for one in written if secret in one]
    cli("report monitor.toml --show-columns contact")
    page = (tmp_path / "report.html").read_bytes()
    assert b"@example.org" in page and b"secret thing" not in page
