import numpy as np
import pytest
from samples import assert_close
from sklearn import metrics as sk

import apportion


@pytest.mark.parametrize("seed", range(6))
def test_values_equal_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    rows, outputs = rng.integers(2, 60), rng.integers(1, 6)
    truth, guess = rng.normal(seed * 300, 2, size=(2, rows, outputs))
    weight = {"sample_weight": rng.random(rows) if seed % 2 else None}
    for ours, theirs in (
        (apportion.r2_per_output, sk.r2_score),
        (apportion.explained_variance_per_output, sk.explained_variance_score),
        (apportion.mean_squared_error_per_output, sk.mean_squared_error),
    ):
        expected = theirs(truth, guess, multioutput="raw_values", **weight)
        assert_close(ours(truth, guess, **weight), expected)
        assert_close(ours(truth.ravel().tolist(), guess.ravel(), int(outputs), **weight), expected)
    for how in ["uniform_average", "variance_weighted", "raw_values", *([rng.random(outputs)] * int(outputs > 1))]:
        assert_close(
            apportion.r2_score(truth, guess, multioutput=how, **weight),
            sk.r2_score(truth, guess, multioutput=how, **weight),
        )


def test_the_example():
    found = apportion.r2_per_output([[0.5, 1], [-1, 1], [7, -6]], [[0, 2], [-1, 2], [8, -5]])
    assert found.round(6).tolist() == [0.965438, 0.908163] and found.flags.writeable


def test_undefined_cases_stay_apart():
    constant = ([[1, 1], [1, 1]], [[1, 2], [1, 2]])
    assert_close(apportion.r2_per_output(*constant), [1, 0])
    assert_close(apportion.r2_per_output(*constant, force_finite=False, zero_division="raise"), [np.nan, -np.inf])
    assert_close(apportion.r2_per_output([1, 2], [1, 3], 2), [np.nan, np.nan])
    assert_close(apportion.r2_per_output([1, 2], [1, 3], 2, zero_division=0), [0, 0])
    with pytest.raises(apportion.UndefinedMetricError):
        apportion.r2_per_output([1, 2], [1, 3], 2, zero_division="raise")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "empty"),
        (([1, 2, 3], [1, 2, 3], 2), "same number of rows"),
        (([1, 2], [1, 2, 3]), "same number of rows"),
        (([[1, 2], [3, 4]], [[1, 2], [3, 4]], 4), "same number of rows"),
        (([1, np.nan], [1, 2]), "not finite"),
        (([1, 2], [1, np.inf]), "not finite"),
        (([1, 2], ["a", "b"]), "numbers"),
        (([1, 2], [1, 2], 1, [1, -1]), "none negative"),
        (([1, 2], [1, 2], 1, [1]), "one weight for each"),
        (([1, 2], [1, 2], 0), "output_count"),
        (([1, 2], [1, 2], 1, None, True, "warn"), "zero_division"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(apportion.ApportionError, match=message) as raised:
        apportion.r2_per_output(*arguments)
    assert isinstance(raised.value, ValueError)
