"""Judges the stored chunks after each run, and squares the incidents with those that people already know."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from apportion.errors import unknown
from apportion.incidents.findings import SERIES, find, joined
from apportion.incidents.grouping import group
from apportion.incidents.incidents import CLOSED, CRITICAL, OPEN, Incidents, by_seriousness, records_of, text_segments
from apportion.monitors.config import Config
from apportion.monitors.store.delivery import now
from apportion.monitors.store.judged import (
    Stored,
    keep_findings,
    keep_incidents,
    stored_findings,
    stored_incidents,
    stored_monitors,
)
from apportion.monitors.store.tables import Store
from apportion.monitors.vigil import Vigil, last_chunk

NEW, WORSENED, REOPENED, ONGOING = "new", "worsened", "reopened", "ongoing"
_KEY = [*SERIES, "chunk_key", "chunk_start"]
_WORSE = 2
Record = dict[str, Any]


@dataclass(frozen=True)
class Change:
    """What a run has to say of an incident: new, worsened, reopened, ongoing or closed."""

    change: str
    record: Record

    def calls_for_action(self, severities: Collection[str]) -> bool:
        record = self.record
        return self.change != CLOSED and not record["acknowledged_at"] and record["severity"] in severities


def _among(findings: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    return pd.MultiIndex.from_frame(findings[_KEY]).isin(pd.MultiIndex.from_frame(others[_KEY]))


def _judged_from(name: str, monitor: Stored, stored: pd.DataFrame) -> pd.Timestamp:
    """A moved reference also judges the last finding of each open episode, since later chunks may have no labels."""
    own = stored[~stored["withdrawn"] & (stored["monitor"] == name) & stored["fit_id"].notna()]
    lasts = own[own["closed"].isna()].groupby(SERIES)["chunk_start"].max()
    judged = own["chunk_start"][own["fit_id"] == monitor.fit_id]
    return min([monitor.judged_from or pd.Timestamp.min.ceil("D"), *lasts, *judged])


def _fresh(config: Config, monitors: Mapping[str, Stored], stored: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The findings of each monitor's latest fit, but for the chunks that were judged by an earlier reference."""
    found, courses = find({name: one.evidence for name, one in monitors.items()}, config.false_alarms, config.mutes)
    starts = {name: _judged_from(name, one, stored) for name, one in monitors.items()}
    found = found[found["chunk_start"] >= pd.to_datetime(found["monitor"].map(starts))]
    return found.assign(fit_id=found["monitor"].map({name: one.fit_id for name, one in monitors.items()})), courses


def _standing(stored: pd.DataFrame, monitors: Mapping[str, Stored]) -> pd.DataFrame:
    """Earlier fits' findings stay as they were judged. Their episodes end, and go on only if the new fit agrees."""
    kept = stored[~stored["withdrawn"] & ~stored["fit_id"].isin([one.fit_id for one in monitors.values()])].copy()
    ending = kept["closed"].isna() & (kept["fit_id"].notna() | ~kept["monitor"].isin(list(monitors)))
    for name in kept["monitor"][ending].unique():
        key, _, end = last_chunk((monitors.get(name) or next(iter(monitors.values()))).evidence)
        kept.loc[ending & (kept["monitor"] == name), ["closed", "closed_at"]] = key, end
    return kept


def _with_known_ids(found: pd.DataFrame, stored: pd.DataFrame, known: Mapping[str, Record]) -> pd.DataFrame:
    """Late labels can move an incident's first finding, so it is known again by any finding that it had."""
    same = found[[*_KEY, "incident"]].merge(stored[[*_KEY, "incident"]], on=_KEY, suffixes=("", "_was"))
    earlier = same.groupby("incident")["incident_was"].unique()
    unclaimed = [name for name, one in known.items() if one["status"] == OPEN and name not in set(same["incident_was"])]
    names: dict[str, str] = {}
    for incident, own in found.groupby("incident", sort=False):
        options = [name for name in known if name in earlier.get(incident, ())]
        if not options and own["closed"].isna().any():
            alike = stored[stored["incident"].isin(unclaimed)].merge(own[SERIES].drop_duplicates())
            options = list(alike["incident"].unique())
        fitting = (name for name in options if (known[name]["severity"] == CRITICAL) == own["critical"].any())
        name = next((name for name in fitting if name not in names.values()), None)
        if name is None:
            name = incident
            while name in known or name in names.values():
                name = f"I-{(int(name[2:], 16) + 1) % 16**6:06x}"
        names[incident] = name
    return found.assign(incident=found["incident"].map(names), taken_in_by=found["taken_in_by"].map(names))


def _settled(found: pd.DataFrame, known: Mapping[str, Record]) -> set[str]:
    """The closed incidents that have gained no later finding stay as they were told."""
    going_on = set(found["incident"][found["closed"].isna() & found["taken_in_by"].isna()])
    last_seen = found.groupby("incident")["chunk_start"].max()
    closed = (name for name in last_seen.index if name in known and known[name]["status"] == CLOSED)
    return {name for name in closed if name not in going_on and last_seen[name] <= known[name]["last_seen_at"]}


def _as_told(own: pd.DataFrame) -> Record:
    grave = own[own["critical"] == own["critical"].any()]
    most = 2 * grave["size"] - grave["least_size"]
    return {"told_size": most.max(), "told_until": own["chunk_end"].max().to_pydatetime()}


def _is_worse(own: pd.DataFrame, was: Record) -> bool:
    """Surely twice as far off as when people last heard, or off in a way that has begun since."""
    grave = own[own["critical"] == own["critical"].any()]
    if grave["least_size"].max() > _WORSE * (was["told_size"] or np.inf):
        return True
    return bool((grave.groupby("kind")["earliest"].min() >= was["told_until"]).any())


def _updated(record: Record, own: pd.DataFrame, was: Record | None, run_id: str) -> tuple[Record, str | None]:
    if was is None:
        return record | _as_told(own) | {"run_id": run_id, "acknowledged_at": None, "note": None}, NEW
    if record["status"] == CLOSED:
        return was | record, CLOSED if was["status"] == OPEN else None
    if _is_worse(own, was):
        return was | record | _as_told(own) | {"acknowledged_at": None}, WORSENED
    return was | record, REOPENED if was["status"] == CLOSED else ONGOING


@dataclass(frozen=True)
class Judgement:
    records: list[Record]
    findings: pd.DataFrame
    changes: list[Change]
    up_to: str | None
    labels_up_to: str | None

    def keep(self, store: Store) -> None:
        keep_incidents(store, self.records)
        keep_findings(store, self.findings)


def _last_labelled(monitors: Mapping[str, Stored]) -> str | None:
    labelled = (one.evidence.filter(pc.field("rows_labelled") > 0) for one in monitors.values())
    chunks = [last_chunk(table) for table in labelled if len(table)]
    return max(chunks, key=lambda chunk: chunk[1:])[0] if chunks else None


def judge(store: Store, config: Config, vigil: Vigil, run_id: str) -> Judgement | None:
    monitors = stored_monitors(store, [monitor.name for monitor in config.monitors])
    if not monitors:
        return None
    stored, known = stored_findings(store), {one["incident"]: one for one in stored_incidents(store)}
    fresh, standing = _fresh(config, monitors, stored)[0], vigil.continued(_standing(stored, monitors), monitors)
    found = joined([standing[~_among(standing, fresh)], fresh], fresh)
    found = _with_known_ids(group(found), stored, known).assign(withdrawn=False)
    up_to = max((last_chunk(one.evidence) for one in monitors.values()), key=lambda chunk: chunk[1:])[0]

    records, changes, by_incident = {}, [], found.groupby("incident")
    for record in records_of(found, but=_settled(found, known)):
        name = record["incident"]
        records[name], change = _updated(record, by_incident.get_group(name), known.get(name), run_id)
        if change == NEW and record["severity"] != CRITICAL:  # What outlasts an acknowledged incident is known too.
            for earlier in (one for one in records.values() if one["taken_in_by"] == name):
                records[name] |= {field: earlier[field] for field in ("acknowledged_at", "note")}
        # A warning that a critical incident takes in needs no word of its own.
        is_news = change and not (record["taken_in_by"] and record["severity"] != CRITICAL)
        changes += [Change(str(change), records[name])] if is_news else []
    # What is no longer found was muted, or was mended in the data. Or else it has become part of another incident.
    for name, was in known.items():
        if name not in records and was["status"] == OPEN:
            taker = next(iter(found["incident"][_among(found, stored[stored["incident"] == name])]), None)
            records[name] = was | {"status": CLOSED, "closed": up_to, "taken_in_by": taker}
            changes += [] if taker else [Change(CLOSED, records[name])]
    findings = joined([found, stored[~_among(stored, found)].assign(withdrawn=True)], found)
    order = [one["incident"] for one in by_seriousness([change.record for change in changes])]
    changes.sort(key=lambda change: order.index(change.record["incident"]))
    return Judgement(list((known | records).values()), findings, changes, up_to, _last_labelled(monitors))


def read_incidents(store: Store, config: Config, with_courses: bool = False) -> Incidents:
    findings, courses = stored_findings(store), pd.DataFrame(columns=SERIES)
    if with_courses and (monitors := stored_monitors(store, [monitor.name for monitor in config.monitors])):
        courses = _fresh(config, monitors, findings)[1]
    return Incidents(stored_incidents(store), findings, courses, text_segments(findings))


def incident_named(records: Sequence[Record], name: str) -> Record:
    by_name = {record["incident"].lower(): record for record in records}
    if name.lower() not in by_name:
        raise unknown("incident", name, [record["incident"] for record in by_seriousness(records)])
    return by_name[name.lower()]


def acknowledge(store: Store, name: str, note: str | None) -> Record:
    records, findings = stored_incidents(store), stored_findings(store)
    record = incident_named(records, name)
    own = findings[findings["incident"] == record["incident"]]
    record |= {"acknowledged_at": now(), "note": note or record["note"]} | (_as_told(own) if len(own) else {})
    keep_incidents(store, records)
    return record
