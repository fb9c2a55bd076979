"""Figures."""

import json

import pytest
from samples import EVERY, build, sample
from test_explain import BROKEN, REFERENCE

import apportion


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
