"""The recorded answers of NannyML 0.13.1 on its public data sets, where that folder lies beside the checkout."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import SHARED, needs

import apportion

CASES_FILE = SHARED / "expected" / "cases.json"
CASES = json.loads(CASES_FILE.read_text()) if CASES_FILE.exists() else []


def tolerance(case, column):
    """(relative, absolute)"""
    if column.endswith(("sampling_error", "confidence_boundary")):
        return 1e-3, 1e-12
    if column.endswith("_value"):
        if case["calculator"] == "DLE":
            return 0.06, 0
        if case["calculator"] == "DomainClassifierCalculator":
            return 0, 0.03
        if case["calculator"] == "CBPE" and column == "roc_auc_value":
            return 0, 1e-5
        if "kolmogorov_smirnov" in column:
            return 0, 2e-4
        if "wasserstein" in column:
            return 0.01, 0
    return 1e-9, 1e-9


@pytest.mark.parametrize("case", CASES or [None], ids=lambda case: case and case["name"])
def test_recorded_answers(case):
    needs(case, "the recorded answers in a folder `shared` beside the checkout")
    calculator = getattr(apportion, case["calculator"])(**case["arguments"])
    calculator.fit(SHARED / "data" / f"{case['data']}_reference.parquet")
    actual = calculator.calculate(SHARED / "data" / f"{case['data']}_analysis.parquet").to_df(multilevel=False)
    expected = pd.read_csv(SHARED / "expected" / f"{case['name']}.csv", dtype={"chunk_key": str})
    assert len(actual) == len(expected)
    for column in expected:
        known = expected[column].notna()
        ours, theirs = actual[column][known], expected[column][known]
        if column.endswith("_date"):
            gap = ours.astype("datetime64[ns]") - pd.to_datetime(theirs, format="ISO8601")
            assert gap.abs().max() <= pd.Timedelta(microseconds=1), column
        elif column.endswith(("_key", "_index", "_period", "_alert")):
            assert ours.tolist() == theirs.tolist(), column
        else:
            relative, absolute = tolerance(case, column)
            allowed = np.maximum(relative * theirs.abs(), absolute)
            assert ((ours - theirs).abs() <= allowed).all(), (column, (ours - theirs).abs().max())
        if case["calculator"] == "DLE" and column.endswith("_value"):
            realized = expected[column.removesuffix("value") + "realized"]
            assert (ours - realized).abs().mean() <= 1.5 * (theirs - realized).abs().mean(), column
