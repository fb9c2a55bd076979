"""The manual's examples run, its generated parts are fresh, and the package works outside the checkout."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import duckdb
import jinja2
import pytest
from samples import duckdb_client, installed

import apportion
from apportion.cli.app import app
from apportion.cli.demo import write_demo
from apportion.macros import MACROS_FILE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SPARK_PAGE = ROOT / "docs" / "spark.md"  # The tests that have a cluster run its example.
BLOCKS = {
    page: re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE) for page in PAGES
}


@pytest.fixture
def demo(tmp_path, monkeypatch):
    write_demo(tmp_path)
    shutil.copy(MACROS_FILE, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_examples(page, demo):
    names = {}
    for language, code in BLOCKS[page]:
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "toml":
            (demo / "monitor.toml").write_text(code)
        elif language == "sql":
            done = duckdb_client(code)
            assert done.returncode == 0, done.stderr
        elif language == "sh":
            for line in re.findall(r"^apportion (.*)", code, re.MULTILINE):
                assert not app(shlex.split(line, comments=True), standalone_mode=False)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"python", "sh"} & dict(BLOCKS[page]).keys() and page != SPARK_PAGE],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, demo):
    run_examples(page, demo)


def test_links_lead_somewhere_and_every_name_and_command_is_documented():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            path = page.parent / (target or page.name)
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page.name, anchor)
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    commands = [f"apportion {command.callback.__name__}" for command in app.registered_commands]
    assert [name for name in (*apportion.__all__, *commands) if name not in manual] == []


def test_the_metric_reference_is_fresh():
    generator = runpy.run_path(ROOT / "docs" / "generate.py")
    assert generator["PAGE"].read_text("utf-8") == generator["generated"](), "run `make generated`"


def test_the_sql_walkthrough(demo):
    done = duckdb_client(".mode csv", (ROOT / "examples" / "walkthrough.sql").read_text())
    assert done.stdout.split()[-3].startswith("north,mobile"), done.stderr


def test_the_nightly_example(demo):
    shutil.copytree(ROOT / "examples" / "nightly", demo, dirs_exist_ok=True)
    path = {"PATH": f"{Path(installed('apportion')).parent}{os.pathsep}{os.environ['PATH']}"}
    assert subprocess.run(["bash", "run.sh", "2026-06-01"], env=os.environ | path).returncode == 3
    assert (demo / "alert.html").exists()


def test_the_dbt_models(demo):
    """Rendered as dbt renders them, which spares the tests its dependencies."""
    with duckdb.connect() as connection:
        apportion.install_macros(connection)
        for name in ("predictions", "weekly_performance"):
            model = jinja2.Template((ROOT / "examples" / "dbt" / "models" / f"{name}.sql").read_text())
            connection.execute(f"CREATE VIEW {name} AS ({model.render(ref=str, config=lambda **_: '')})")
        worst = connection.sql("SELECT arg_min(region, value) FROM weekly_performance WHERE metric = 'roc_auc'")
        assert worst.fetchall() == [("north",)]


def test_the_wheel_works_outside_the_checkout(demo):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", demo], cwd=ROOT, check=True)
    zipfile.ZipFile(next(demo.glob("*.whl"))).extractall(demo / "site")
    code = """import apportion, sys
result = apportion.SummaryStatsAvgCalculator("age").calculate("predictions.parquet")
assert "sklearn" not in sys.modules and "plotly" not in sys.modules
apportion.write_report(result, "report.html")
apportion.install_macros(apportion.connect())
print(apportion.database.templates.SQL_FOLDER)"""
    done = subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": "site"}, capture_output=True, text=True)
    assert done.stdout.strip().endswith("site/apportion/sql"), done.stderr
