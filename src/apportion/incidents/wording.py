"""An incident in a sentence: what moved, from what to what, since when, and what moved with it."""

import json
from typing import Any

import pandas as pd

from apportion.incidents.evidence import DISTANCE, ESTIMATED, GAP, VOLUME
from apportion.incidents.feed import COLLAPSE, DEAD, EMPTY, STALE, UNMATCHED
from apportion.incidents.findings import SERIES, THRESHOLD
from apportion.tables.summary import number

_MOST_NAMED, _RECENT = 3, 7
_NAMES = {
    ESTIMATED: "estimated {metric}",
    GAP: "the gap to the estimated {metric}",
    DISTANCE: "drift in {column}",
    VOLUME: "the number of rows",
    COLLAPSE: "the number of rows",
    STALE: "the number of rows",
    DEAD: "the model's {metric}",
    UNMATCHED: "the labels",
}
_BROKEN = {
    DEAD: "the model {is_} dead: its {metric} {were} the same for every row{where}",
    EMPTY: "{column} {was} empty{where}",
    STALE: "no new data: the newest row {is_} {value:,.0f} hours old, where {expected:,.0f} are allowed",
    UNMATCHED: "none of the newest {expected:,.0f} labels {matches} a prediction",
}
_TENSES = {False: ("is", "has been", "have been", "matches"), True: ("was", "was", "were", "matched")}


def segment_label(segment: str) -> str:
    values = json.loads(segment or "{}").items()
    return " and ".join(f"{name} = {'missing' if value is None else value}" for name, value in values)


def series_name(series: Any) -> str:
    plain = "{metric} of {column}" if series.column_name else "{metric}"
    if series.kind == EMPTY:
        return f"the presence of {series.column_name or 'the scores or predictions'}"
    return _NAMES.get(series.kind, plain).format(metric=series.metric, column=series.column_name)


def ranked_series(findings: pd.DataFrame) -> pd.DataFrame:
    """One row for each series of an incident, the most telling first."""
    series = findings.groupby(SERIES, as_index=False).agg(
        critical=("critical", "max"), precedence=("precedence", "min"), weight=("size", "sum"), count=("size", "size")
    )
    order = ["critical", "precedence", "weight", "count"]
    order += ["metric"]  # Which puts a dead model's scores before its predictions.
    return series.sort_values(order, ascending=[name == "precedence" for name in order], kind="stable")


def summary(findings: pd.DataFrame) -> str:
    series = ranked_series(findings)
    lead = next(series.itertuples())
    own = findings[(findings[SERIES] == [getattr(lead, name) for name in SERIES]).all(axis=1)]
    recent, where = own.tail(_RECENT), f" where {segment_label(lead.segment)}" * bool(lead.segment)
    value, expected, last = recent["value"].mean(), recent["expected"].mean(), own.iloc[-1]
    ended = pd.notna(last["closed"])
    if lead.kind in _BROKEN:
        column = lead.column_name or "the model's output"
        facts = {"value": last["value"], "expected": last["expected"]}
        facts |= dict(zip(("is_", "was", "were", "matches"), _TENSES[ended], strict=True))
        said = _BROKEN[lead.kind].format(metric=lead.metric, column=column, where=where, **facts)
    else:
        name = f"{series_name(lead)}{f' ({lead.metric})' * (lead.kind == DISTANCE)}{where}"
        if (crossed := own[own["rule"] == THRESHOLD]).size:
            last = crossed.iloc[-1]
            side, limit = ("above", last["upper"]) if last["value"] > last["upper"] else ("below", last["lower"])
            said = f"{name} reached {number(last['value'])}, {side} your threshold of {number(limit)},"
        elif lead.kind == GAP:
            side = "above" if value > 0 else "below"
            said = f"the realized {lead.metric}{where} lay {number(abs(value))} {side} its estimate"
        else:
            value, expected = (round(one) if lead.kind in (VOLUME, COLLAPSE) else one for one in (value, expected))
            said = f"{name} {'rose' if value > expected else 'fell'} from {number(expected)} to {number(value)}"
    first, final = own["began"].iloc[0], own["chunk_key"].iloc[-1]
    when = f" since {first}" if not ended else f" in {first}" if first == final else f" between {first} and {final}"
    said += ", until more came" * ended if lead.kind == STALE else when * (lead.kind != UNMATCHED)

    # What else a dead model or an empty column shows of itself is no news.
    same = (series["kind"] == DEAD) if lead.kind == DEAD else (series["column_name"] == (lead.column_name or None))
    others = series[~same] if lead.kind in (DEAD, EMPTY) else series
    names = [name for name in dict.fromkeys(map(series_name, others.itertuples())) if name != series_name(lead)]
    elsewhere = series["segment"][series["segment"] != ""].nunique() - 1
    if lead.segment and elsewhere > 0:
        names.append(f"{elsewhere:,} other segment{'s' * (elsewhere > 1)}")
    if len(names) > _MOST_NAMED + 1:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED:,} more"]
    listed = " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
    # Names keep their own spelling, also at the start.
    said = said[0].upper() + said[1:] if said.startswith(("the ", "no ", "none ", "drift in ", "estimated ")) else said
    return f"{said}.{f' With it: {listed}.' * bool(names)}"
