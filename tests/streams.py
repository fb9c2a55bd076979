"""Made-up streams of predictions, healthy or with a planted fault, and the monitors that watch them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import apportion

START = pd.Timestamp("2025-01-06")
BINARY = {"problem_type": "classification_binary", "y_true": "y", "y_pred": "p", "y_pred_proba": "s"}
REGRESSION = {"y_true": "amount", "y_pred": "guess"}
USUAL = ("performance", "estimate", "missing", "drift", "average")
EVERY = (*USUAL, "distances", "spread", "median", "sum", "range", "unseen", "volume", "joint", "errors", "cells")


@dataclass(frozen=True)
class Stream:
    rows: int = 1_000
    """A period, on average."""
    references: int = 28
    periods: int = 100
    period: str | None = "D"
    """None is chunks of `rows` rows."""
    features: int = 20
    season: float = 0
    wobble: float = 0
    """How much the periods differ, in the rows' standard deviations."""
    memory: float = 0
    """The correlation of one period's wobble with the next."""
    labelled: float = 1
    volume: float = 1
    segments: int = 0
    tails: bool = False
    positives: float = 0.35
    monitors: tuple[str, ...] = USUAL

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def names(self):
        return [f"x{at}" for at in range(self.features)]

    def key(self, period):
        return str(pd.Period(START, self.period) + self.references + period)

    def _wobbles(self, rng, count, columns):
        shocks = rng.normal(size=(count, columns))
        for at in range(1, count):
            shocks[at] = self.memory * shocks[at - 1] + np.sqrt(1 - self.memory**2) * shocks[at]
        return self.wobble * shocks

    def make(self, seed):
        """The reference, and the analysis data, in which `at` counts the periods from 0."""
        rng, count = np.random.default_rng(seed), self.references + self.periods
        length = pd.Timedelta(1, self.period or "D")
        starts = START + length * np.arange(count)
        cycle = np.sin(2 * np.pi * pd.DatetimeIndex(starts).hour / 24) if self.period == "h" else 0
        cycle = np.asarray(cycle + np.array([0.3, 0.1, 0, 0.1, 0.5, -1, -0.8])[pd.DatetimeIndex(starts).day_of_week])
        sizes = self.rows * np.exp(cycle * 2 * self.season + rng.normal(size=count) * self.wobble)
        sizes *= np.where(np.arange(count) < self.references, 1, self.volume)
        at = np.repeat(np.arange(count), rng.poisson(sizes) if self.period else self.rows)
        size, columns = len(at), self.features + 3
        moves = self._wobbles(rng, count, columns) + self.season * np.outer(cycle, rng.uniform(-1, 1, columns))
        x = rng.standard_normal((self.features, size), np.float32) + moves.T[: self.features, at].astype(np.float32)
        logit = 1.3 * x[0] + 0.9 * x[1] - 0.6 * x[2]
        logit = logit + np.log(self.positives / (1 - self.positives)) * 1.3
        score = 1 / (1 + np.exp(-logit.astype(float)))
        truth = rng.random(size) < 1 / (1 + np.exp(-logit * (1 + moves[at, -1])))
        noise = rng.standard_t(3, size) if self.tails else rng.normal(size=size)
        frame = {"at": at - self.references, "id": np.arange(size), "s": score, "guess": 50.0 + 5 * x[0].astype(float)}
        frame["amount"] = frame["guess"] + noise * (2 + np.abs(x[1]))
        frame |= {"p": (score > min(0.5, 8 * self.positives)) * 1, "y": truth * 1.0}
        frame["ts"] = START + pd.to_timedelta(np.sort(at + rng.random(size)) * length.total_seconds() // 1, "s")
        if self.tails:
            x[3::4], x[4::4] = np.exp(x[3::4]), np.exp(2 * x[4::4])
            x[5::4] /= np.sqrt(rng.chisquare(3, x[5::4].shape) / 3)
            x[6::4] = rng.poisson(np.exp(x[6::4]))
        for values, rate in zip(x[3:], np.resize([0, 0.02, 0, 0.0005, 0.2], self.features), strict=False):
            if rate:
                values[rng.random(size) < rate * np.exp(2 * moves[at, -2])] = np.nan
        frame |= dict(zip(self.names, x, strict=True))
        frame["channel"] = np.array(["web", "app", "shop", "fax"])[np.digitize(x[2], [0, 1, 3.2])]
        frame["city"] = pd.Categorical(np.minimum(rng.zipf(1.6, size), 10**5).astype(str)) if self.tails else "one"
        shares = 1 / np.arange(1, max(self.segments, 1) + 1)
        frame["region"] = rng.choice(len(shares), size, p=shares / shares.sum())
        frame = pd.DataFrame(frame)
        late = (frame["at"] >= 0) & (rng.random(size) > self.labelled)
        frame.loc[late, ["y", "amount"]] = np.nan
        return frame[frame["at"] < 0], frame[frame["at"] >= 0].reset_index(drop=True)

    def calculators(self, **more):
        shared = {"chunk_period": self.period} if self.period else {"chunk_size": self.rows}
        shared |= {"timestamp_column_name": "ts", "segment_by": "region" if self.segments else None} | more
        names, metrics, few = self.names, ["roc_auc", "accuracy", "f1"], self.names[:8]
        every_distance = {
            "continuous_methods": ["kolmogorov_smirnov", "wasserstein", "hellinger", "psi"],
            "categorical_methods": ["chi2", "l_infinity", "hellinger", "psi"],
        }
        cells = ["confusion_matrix", "business_value", "precision", "recall", "average_precision", "log_loss"]
        made = {
            "performance": (apportion.PerformanceCalculator, {"metrics": metrics, **BINARY}),
            "estimate": (apportion.CBPE, {"metrics": metrics, **BINARY}),
            "missing": (apportion.MissingValuesCalculator, {"column_names": names}),
            "drift": (apportion.UnivariateDriftCalculator, {"column_names": [*names, "channel", "s"]}),
            "average": (apportion.SummaryStatsAvgCalculator, {"column_names": names}),
            "distances": (
                apportion.UnivariateDriftCalculator,
                {"column_names": [*few, "channel", "city"], **every_distance},
            ),
            "spread": (apportion.SummaryStatsStdCalculator, {"column_names": names}),
            "median": (apportion.SummaryStatsMedianCalculator, {"column_names": names}),
            "sum": (apportion.SummaryStatsSumCalculator, {"column_names": few}),
            "range": (apportion.NumericalRangeCalculator, {"column_names": names}),
            "unseen": (apportion.UnseenValuesCalculator, {"column_names": ["channel", "city"]}),
            "volume": (apportion.SummaryStatsRowCountCalculator, {}),
            "joint": (apportion.DataReconstructionDriftCalculator, {"column_names": few}),
            "errors": (
                apportion.PerformanceCalculator,
                {"metrics": ["mae", "rmse", "mape", "r2"], "problem_type": "regression", **REGRESSION},
            ),
            "cells": (
                apportion.PerformanceCalculator,
                {"metrics": cells, "business_value_matrix": [[0, -1], [-20, 5]], **BINARY},
            ),
            "losses": (apportion.DLE, {"feature_column_names": names[:3], "metrics": ["mae", "rmse"], **REGRESSION}),
            "domain": (apportion.DomainClassifierCalculator, {"feature_column_names": names[:3], "cv_folds_num": 2}),
            "quartiles": (apportion.ContinuousDistributionCalculator, {"column_names": few}),
            "categories": (apportion.CategoricalDistributionCalculator, {"column_names": ["channel", "city"]}),
        }
        return {name: made[name][0](**made[name][1], **shared) for name in self.monitors}

    def fit(self, reference, **more):
        return {name: calculator.fit(reference) for name, calculator in self.calculators(**more).items()}


def results_of(fitted, data):
    return {name: calculator.calculate(data) for name, calculator in fitted.items()}


STEADY = Stream()
HEALTHY = {
    "Steady, 28 reference days": STEADY,
    "Steady, 10 reference days": STEADY.but(references=10),
    "A weekly season": STEADY.but(season=0.2),
    "Days that differ a little": STEADY.but(wobble=0.04),
    "Days that differ, 10 reference days": STEADY.but(wobble=0.04, references=10),
    "Days that differ a lot, in runs": STEADY.but(wobble=0.15, memory=0.5),
    "A fifth of the labels": STEADY.but(labelled=0.2),
    "Half the reference's volume": STEADY.but(volume=0.5),
    "200 features": STEADY.but(features=200, rows=500),
    "20 segments": STEADY.but(segments=20, rows=3_000),
    "Skewed and heavy-tailed features": STEADY.but(tails=True),
    "1% positives": STEADY.but(positives=0.01),
    "Hourly chunks with a daily season": STEADY.but(period="h", references=336, periods=300, rows=200, season=0.2),
    "Chunks of a size": STEADY.but(period=None),
    "Fifteen monitors": STEADY.but(monitors=EVERY),
    "Fifteen monitors, heavy tails, 1% positives": STEADY.but(monitors=EVERY, tails=True, positives=0.01),
    "Fifteen monitors, a season, days that differ": STEADY.but(monitors=EVERY, season=0.2, wobble=0.04),
}


def during(data, first, last=None):
    return data["at"].between(first, np.inf if last is None else last).to_numpy()


def shifted(data, reference, where, errors, column="x7"):
    """The column's mean moves by so many of a usual chunk's standard errors."""
    shift = errors * reference[column].std() / np.sqrt(reference.groupby("at")[column].count().mean())
    return data.assign(**{column: data[column] + shift * where})


def less_accurate(data, reference, where, errors):
    """Accuracy falls by so many standard errors, as labels turn against the prediction."""
    accuracy, rows = (reference["y"] == reference["p"]).mean(), data.groupby("at")["y"].count().mean()
    share = errors * np.sqrt(accuracy * (1 - accuracy) / rows) / accuracy
    turned = where & data["y"].notna() & (np.random.default_rng(len(data)).random(len(data)) < share)
    return data.assign(y=data["y"].mask(turned, 1 - data["p"]))
