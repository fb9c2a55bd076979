"""The report, as a file and in a real browser."""

import contextlib
import dataclasses
import datetime
import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from samples import build, needs, sample
from streams import Stream, during, less_accurate, results_of, shifted

import apportion
from apportion.incidents.findings import as_findings
from apportion.report import gallery

MARKUP = """<img src=x onerror="console.error(1)"></script><b>&amp;"""
STREAM = Stream(rows=600, references=14, periods=20, features=9)
PHONE = 390


@pytest.fixture(scope="module")
def stream():
    reference, data = STREAM.make(1)
    reference, data = (frame.assign(secret="hush", plan=frame["id"] % 4) for frame in (reference, data))
    return STREAM.fit(reference), reference, data


@pytest.fixture(scope="module")
def broken(stream):
    """A dead model and an empty column that are over, and drift and bad labels in one plan that go on."""
    fitted, reference, data = stream
    data = less_accurate(data, reference, during(data, 16) & (data["plan"] == 2), 35)
    data = shifted(data, reference, during(data, 11), 20)
    data.loc[during(data, 1, 2), ["s", "p"]] = [0.3, 0]
    data.loc[during(data, 6, 7), "x5"] = np.nan
    results = results_of(fitted, data)
    return results, apportion.find_incidents(results)


@pytest.fixture(scope="module")
def broken_report(broken, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "broken.html"
    apportion.write_report(broken[0], path, by=["plan", "channel"])
    return path


@pytest.fixture(scope="module")
def browser():
    needs(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        with contextlib.closing(playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)) as it:
            yield it


@pytest.fixture
def visit(browser):
    """Opens a report. Any request, and anything on the console, fails the test."""
    page, complaints = browser.new_page(), []
    expect.set_options(timeout=30_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))

    def opened(path, width=1200):
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.route(lambda url: url != path.as_uri(), lambda route: route.abort())
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert complaints == []


def traces(chart):
    """By name, once the chart has been scrolled to and drawn."""
    chart.scroll_into_view_if_needed()
    expect(chart).to_have_class(re.compile("js-plotly-plot"))
    return {trace.get("name"): trace for trace in chart.evaluate("box => box.data")}


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


def text_of(path):
    page = re.sub(r"<(script|style).*?</\1>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def written(tmp_path, results, **options):
    apportion.write_report(results, tmp_path / "report.html", **options)
    return text_of(tmp_path / "report.html")


def test_it_opens_on_the_incidents_with_their_evidence(broken, broken_report, visit):
    page = visit(broken_report)
    expect(page.locator("#state")).to_have_text("1 critical incident and 1 warning open; 2 closed.")
    cards = page.locator(".incident")
    worse, drift, empty, dead = (cards.nth(at) for at in range(4))
    assert set(page.locator(".sentence").all_text_contents()) == {one["summary"] for one in broken[1].records}
    starts = [bar.bounding_box()["x"] for bar in page.locator(".bar").all()]
    assert len(set(starts)) == 4 and starts == sorted(starts)

    drawn = traces(worse.locator(".chart").first)
    assert drawn["Finding"]["x"] == [30, 31, 32, 33]
    assert max(drawn["Finding"]["y"]) < min(filter(None, drawn["Expected band"]["y"]))
    expect(worse.locator(".slices b").first).to_have_text("plan = 2")
    expect(worse).to_contain_text("in 4 chunks")  # The dead days alert too, and are another incident's.
    assert {row.split()[0] for row in worse.locator(".rows tr").all_inner_texts()[1:]} <= {
        STREAM.key(day) for day in range(16, 20)
    }
    drawn = traces(drift.locator("[data-distribution]"))
    assert drawn[None]["type"] == "heatmap" and drawn["Finding"]["x"] == list(range(25, 34))

    for card, name, tick in ((dead, "dead model", "all thesame"), (empty, "empty x5", "100%")):
        expect(card.locator(".chart")).to_be_hidden()
        page.locator(".timeline a", has_text=name).click()
        assert traces(card.locator(".chart"))["Finding"]["y"] == [0, 0]
        expect(card.locator(".ytick").get_by_text(tick)).to_be_visible()
        expect(card.locator(".slices, .rows")).to_have_count(0)


def test_it_fits_a_phone(broken_report, visit):
    page = visit(broken_report, PHONE)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    for chart in (page.locator("[data-distribution]").first, page.locator("#gallery .chart").first):
        assert traces(chart)
        assert 300 < chart.locator("svg").first.bounding_box()["width"] < PHONE
    assert overflow(page) <= 0


def test_other_metrics_are_folded_filtered_and_drawn_when_seen(tmp_path, visit):
    stream = STREAM.but(features=12, segments=3, periods=5, monitors=("performance", "average"))
    reference, data = stream.make(2)
    results = results_of(stream.fit(reference), data)
    apportion.write_report(results, tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    expect(page.locator("#state")).to_have_text("No incidents.")
    expect(page.locator("#filters")).to_be_hidden()
    assert page.evaluate("window.Plotly") is None

    page.get_by_text("All metrics").click()
    titles, charts = page.locator("#gallery h3"), page.locator("#gallery .chart")
    expect(page.locator("#count")).to_have_text("Showing 24 of 45.")
    assert traces(charts.first) and page.locator(".js-plotly-plot").count() < 12
    page.get_by_text("Show more").click()
    expect(titles).to_have_count(45)
    expect(page.locator("#more")).to_be_hidden()
    assert traces(charts.last)

    page.select_option("[name=monitor]", "performance")
    expect(titles).to_have_count(9)
    page.fill("[name=column]", "x1")
    expect(page.locator("#count")).to_have_text("No metric matches.")
    page.select_option("[name=monitor]", "average")
    expect(titles).to_have_count(3)
    page.select_option("[name=segment]", "region = 2")
    expect(titles).to_have_text(["avg of x1 where region = 2 average"])
    means = data[data["region"] == 2].groupby("at")["x1"].mean()
    np.testing.assert_allclose(traces(charts.first)["Value"]["y"], means, rtol=1e-4)
    page.fill("[name=column]", "X1")
    expect(titles).to_have_count(3)


def test_markup_stays_text(tmp_path, visit):
    reference = sample(1, rows=3_000, days=10).assign(group=MARKUP * 3).replace({"colour": {"blue": MARKUP}})
    reference = reference.rename(columns={"colour": MARKUP})
    data = reference.assign(y=reference["y"].mask(reference[MARKUP] != "red", 1 - reference["p"]))
    data[MARKUP] = data[MARKUP].replace("green", MARKUP)
    calculators = {
        MARKUP: build("binary", metrics=["accuracy"], segment_by="group"),
        "drift": build("drift", column_names=[MARKUP], continuous_methods=None, categorical_methods=None),
    }
    results = results_of({name: one.fit(reference) for name, one in calculators.items()}, data)
    incidents = apportion.find_incidents(results)
    incidents.records[0] |= {"acknowledged_at": datetime.datetime(2024, 3, 20, 9, 30), "note": MARKUP}
    apportion.write_report(results, tmp_path / "report.html", by=MARKUP, title=MARKUP, incidents=incidents)
    page = visit(tmp_path / "report.html", PHONE)
    assert page.title() == MARKUP
    expect(page.locator(".note")).to_have_text(f"Acknowledged 2024-03-20 09:30: {MARKUP}")
    for part in (".sentence", ".slices", ".rows", ".companions"):
        expect(page.locator(part).first).to_contain_text(MARKUP)
    assert traces(page.locator("[data-distribution]"))
    expect(page.locator("[data-distribution] .legend")).to_contain_text(MARKUP)
    page.get_by_text("All metrics").click()
    page.select_option("[name=monitor]", MARKUP)
    expect(page.locator("#gallery h3")).to_contain_text(f"accuracy where group = {MARKUP * 3} {MARKUP}")
    assert page.locator("img").count() == 0 and overflow(page) <= 0


@pytest.mark.parametrize("case", ["outputs", "cbpe", "rows", "std", "reconstruction", "drift", "continuous"])
def test_any_kind_of_result_without_dates_is_told_in_rows(case, tmp_path):
    reference, data = sample(1, gaps=True), sample(2, gaps=True)
    data = data.assign(x=data["x"] * 9 + 30, z=data["z"] + 5, price=data["price"] * 3, y=1 - data["p"])
    options = {"threshold": apportion.ConstantThreshold(upper=5)} if case == "rows" else {}
    result = build(case, chunk_size=60, **options).fit(reference).calculate(data)
    text = written(tmp_path, result)
    assert "All metrics" in text and "1970" not in text
    assert "row 0 row 300 row 599" in text
    data_block = re.search(r'id="data".*?</script>', (tmp_path / "report.html").read_text(encoding="utf-8"))[0]
    assert "1970-" not in data_block and '"row 540"' in data_block


def test_an_incident_of_dated_and_undated_monitors_stands_at_its_dates(stream, tmp_path, visit):
    fitted, reference, data = stream
    limit = apportion.ConstantThreshold(upper=0.5)
    undated = apportion.SummaryStatsAvgCalculator("x3", chunk_size=600, threshold=limit).fit(reference)
    results = results_of({"undated": undated, "drift": fitted["drift"]}, data.assign(x3=data["x3"] + during(data, 14)))
    assert f"{STREAM.key(0)} {STREAM.key(10)} {STREAM.key(19)}" in written(tmp_path, results)
    apportion.write_report(results["undated"], tmp_path / "report.html")
    assert set(traces(visit(tmp_path / "report.html").locator(".chart"))["Your threshold"]["y"]) == {0.5}


def test_only_named_or_monitored_columns_are_shown(broken, broken_report, tmp_path):
    assert b"hush" not in broken_report.read_bytes()
    results = {"performance": broken[0]["performance"]}
    assert "hush" in written(tmp_path, results, show_columns="secret")
    assert "hush" not in (text := written(tmp_path, results)) and "No slices: no other column is monitored" in text


def test_an_estimates_rows_are_not_passed_off_as_the_realized_ones(broken, tmp_path):
    text = written(tmp_path, broken[0]["estimate"], by="plan")
    assert "Slices and rows need a performance monitor" in text and "Worst rows" not in text


@pytest.mark.parametrize("lost", ["chunks", "monitors", "courses", "findings"])
def test_stored_incidents_outlive_their_results(lost, stream, broken, tmp_path):
    (fitted, _, data), (results, incidents) = stream, broken
    if lost == "chunks":
        results = results_of({name: fitted[name] for name in ("performance", "drift")}, data[during(data, 3, 5)])
    elif lost == "monitors":
        results = {"missing": results["missing"]}
    else:
        nothing = {"courses": pd.DataFrame()} | ({"found": as_findings([])} if lost == "findings" else {})
        incidents = dataclasses.replace(incidents, **nothing)
    text = written(tmp_path, results, by="plan", incidents=incidents)
    assert all(one["summary"] in text for one in incidents.records)
    assert ("no longer hold these chunks" in text) == (lost in ("chunks", "monitors"))
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count('data-course="') == 4 * (lost != "findings")


def test_rows_that_are_gone_cost_only_their_tables_and_inputs_are_never_overwritten(stream, tmp_path):
    _, reference, data = stream
    paths = [tmp_path / name for name in ("reference.parquet", "data.parquet")]
    reference.to_parquet(paths[0])
    less_accurate(data, reference, during(data, 16), 12).to_parquet(paths[1])
    result = STREAM.calculators()["performance"].fit(paths[0]).calculate(paths[1])
    for path in paths:
        with pytest.raises(apportion.InvalidArgumentsError, match="is an input"):
            apportion.write_report(result, path)
    paths[1].unlink()
    text = written(tmp_path, result, by="plan")
    assert "1 critical incident open" in text and "No slices." in text and "No rows." in text


def test_limits_are_stated(broken, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_VALUES", 9 * 10)
    results, incidents = broken
    many = [incidents.records[0] | {"incident": f"I-{at}"} for at in range(130)]
    text = written(tmp_path, results["missing"], incidents=dataclasses.replace(incidents, records=many))
    assert "the 20 most serious of 130" in text and "the first 100 of 130" in text and "latest 10 chunks" in text


def test_a_result_without_a_reference_is_not_passed_off_as_judged(tmp_path):
    assert "Without a reference, only your own thresholds" in written(tmp_path, build("avg").calculate(sample()))
    with pytest.raises(apportion.InvalidArgumentsError, match="what find_incidents returns"):
        apportion.write_report(build("avg").calculate(sample()), tmp_path / "report.html", incidents=[])


def test_its_size_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for rows in (600, 60_000):
        apportion.write_report(build("avg").fit(sample(1, rows)).calculate(sample(1, rows)), tmp_path / "report.html")
        sizes.append((tmp_path / "report.html").stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 1_000
