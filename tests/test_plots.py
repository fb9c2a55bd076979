"""Figures, and the report in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest
from samples import EVERY, build, sample
from test_explain import BROKEN, REFERENCE

import apportion

MARKUP = """<img src=x onerror="console.error(1)"></script><b>"""


@pytest.mark.parametrize("case", EVERY)
def test_every_result_plots(case):
    options = {"chunk_number": 3} if len(case) % 2 else {"segment_by": "group"}
    figure = build(case, **options).fit(sample(1, gaps=True)).calculate(sample(2, gaps=True)).plot()
    assert figure.data and json.loads(figure.to_json())


def test_a_plot_shows_periods_thresholds_band_and_alerts():
    estimated = (
        build("cbpe", metrics=["accuracy"], thresholds={"accuracy": apportion.ConstantThreshold(0.9)})
        .fit(REFERENCE)
        .estimate(BROKEN)
    )
    figure = estimated.plot()
    assert [trace.name for trace in figure.data if trace.showlegend] == [
        "Confidence band",
        "Realized",
        "Estimate",
        "Thresholds",
        "Alert",
    ]
    assert figure.layout.shapes[0].name == "Reference period"
    assert [y for trace in figure.data if trace.name == "Estimate" for y in trace.y] == estimated.to_arrow()[
        "value"
    ].to_pylist()
    drift = build("drift").fit(REFERENCE).calculate(BROKEN)
    assert {trace.type for trace in drift.plot(kind="distribution").data} >= {"heatmap", "bar"}
    compared = estimated.compare(drift.filter(column_names="x", methods="psi")).plot()
    assert {trace.yaxis for trace in compared.data} == {"y", "y2"}
    with pytest.raises(apportion.InvalidArgumentsError, match="has no distributions"):
        estimated.plot(kind="distribution")
    explanation = estimated.explain(by=["colour", "z"])
    assert explanation.plot().data[0].x[0] == explanation.slices[0].rate


def marked_up_report(path, copies=1):
    reference, analysis = (
        pd.concat([frame] * copies).replace({"colour": {"blue": MARKUP}}).rename(columns={"colour": MARKUP})
        for frame in (REFERENCE, BROKEN)
    )
    results = {
        MARKUP: build("binary", metrics=["accuracy"]).fit(reference).calculate(analysis),
        "drift": build("drift", column_names=[MARKUP, "x"], continuous_methods=None, categorical_methods=None)
        .fit(reference)
        .calculate(analysis),
    }
    apportion.write_report(results, path, by=[MARKUP, "z"], title=MARKUP)
    return path


def test_the_reports_size_does_not_grow_with_the_rows(tmp_path):
    small, large = (marked_up_report(tmp_path / f"{copies}.html", copies).stat().st_size for copies in (1, 10))
    assert abs(large - small) < 20_000


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="Chromium is not installed")
def test_the_report_opens_with_no_errors_and_no_requests(tmp_path):
    page = marked_up_report(tmp_path / "report.html")
    # The page's own policy blocks any request, and Chromium logs each blocked one to the console.
    assert "default-src 'none'" in page.read_text(encoding="utf-8")
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
    quiet += " --disable-component-update --disable-sync"
    flags = [
        "--headless",
        *quiet.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--enable-logging=stderr",
        f"--user-data-dir={tmp_path}/profile",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    done = subprocess.run(
        ["chromium", *flags, "--virtual-time-budget=5000", "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert [line for line in done.stderr.splitlines() if "CONSOLE" in line] == []
    body = re.sub(r"<script>.*?</script>", "", done.stdout, flags=re.DOTALL)
    assert body.count('class="figure js-plotly-plot"') == body.count('id="figure-') > 4
    assert "<img" not in re.sub(r'="[^"]*"', "", body)
    assert f"{MARKUP} = {MARKUP}" in html.unescape(body)
    assert body.index("What alerted") < body.index("rows that hurt most") < body.index("Every metric")
