"""Incidents, for a person at a terminal and for a scheduler."""

import dataclasses
import json
import re
import shlex
from pathlib import Path
from typing import Any

import pyarrow as pa

from apportion.cli import display
from apportion.incidents.evidence import DISTANCE, GAP, VOLUME
from apportion.incidents.grouping import BROKEN
from apportion.incidents.incidents import CRITICAL, OPEN, Incidents, by_seriousness
from apportion.incidents.wording import ranked_series, segment_label, series_name
from apportion.monitors.ledger import NEW, ONGOING, incident_named
from apportion.monitors.nightly import Night
from apportion.tables.summary import number, plural

_MOST_LINES, _MOST_SERIES, _MOST_CHUNKS = 10, 20, 7
_PUBLIC = (
    *("incident", "severity", "status", "opened", "last_seen", "closed", "summary", "provisional", "monitors"),
    *("columns", "segment", "taken_in_by", "acknowledged_at", "note"),
)


def _public(record: dict[str, Any]) -> dict[str, Any]:
    return {name: record[name] for name in _PUBLIC} | {"segment": json.loads(record["segment"] or "null")}


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def night_record(night: Night) -> dict[str, Any]:
    return {
        "run_id": night.run_id,
        "up_to": night.up_to,
        "labels_up_to": night.labels_up_to,
        "incidents": [{"change": one.change} | _public(one.record) for one in night.changes],
        "kept": [dataclasses.asdict(one) for one in night.kept],
        "notices": night.notices,
        "errors": night.errors,
    }


def _say(state: str, record: dict[str, Any]) -> None:
    remarks = ["provisional"] * record["provisional"]
    remarks += [f"acknowledged{': ' + record['note'] if record['note'] else ''}"] * bool(record["acknowledged_at"])
    remarks += [f"goes on as {record['taken_in_by']}"] * bool(record["taken_in_by"])
    line = f"{state:8} {record['severity']:8} {record['incident']}  {record['summary']}"
    urgent = record["severity"] == CRITICAL and record["status"] == OPEN and not record["acknowledged_at"]
    display.say(line + "".join(f" ({remark})" for remark in remarks), "bold" * urgent)


def print_night(night: Night) -> None:
    for one in night.changes[:_MOST_LINES]:
        _say("Past" if one.change == NEW and one.record["closed"] else one.change.capitalize(), one.record)
    if len(night.changes) > _MOST_LINES:
        display.say(f"And {len(night.changes) - _MOST_LINES:,} more, which `apportion incidents` lists.")
    unfitted = [name for name, result in night.results.items() if not result.calculator.fitted]
    if night.up_to and night.results and not night.changes:
        labels = f" The labels end in {night.labels_up_to}." * (night.labels_up_to not in (None, night.up_to))
        display.say(f"No incidents up to {night.up_to}, in {plural(len(night.results), 'monitor')}.{labels}")
    if unfitted and all(one.change == ONGOING for one in night.changes):
        display.say(f"Without a reference, only your own thresholds judge {', '.join(unfitted)}.")


def merged(errors: list[str]) -> list[str]:
    """A fault that stops several monitors is told once."""
    places: dict[str, list[str]] = {}
    for error in errors:
        found = re.fullmatch(r"In (\[monitors\..*?\]): (.*)", error, re.S)
        place, cause = found.groups() if found else ("", error)
        places.setdefault(cause, []).append(place)
    return [f"In {', '.join(own)}: {cause}" if all(own) else cause for cause, own in places.items()]


def _print_one(found: Incidents, record: dict[str, Any], config: Path) -> None:
    _say(record["status"].capitalize(), record)
    closed = f", closed in {record['closed']}" * bool(record["closed"])
    display.say(f"Opened in {record['opened']}, last seen in {record['last_seen']}{closed}.")
    own = found.found[found.found["incident"] == record["incident"]]
    series, lines = ranked_series(own), []
    for one in series.head(_MOST_SERIES).itertuples():
        its = own.merge(series.loc[[one.Index], list(series.columns[:5])])
        last = its.iloc[-1]
        name = series_name(one) + f" ({one.metric})" * (one.kind == DISTANCE)
        shown = (str(len(its)), last["chunk_key"], number(last["value"]), number(last["expected"]))
        lines.append((one.monitor, f"{name}  {segment_label(one.segment)}".strip(), *shown))
    display.print_table(["monitor", "what moved", "chunks", "latest", "value", "expected"], lines, 2)
    if len(series) > _MOST_SERIES:
        display.say(f"And {len(series) - _MOST_SERIES:,} more, which --format csv gives.")
    if lead := next((one for one in series.itertuples() if one.kind not in (*BROKEN, DISTANCE, GAP, VOLUME)), None):
        keys = own["chunk_key"][own["monitor"] == lead.monitor].unique()[-_MOST_CHUNKS:]
        words = ["explain", str(config), "--monitor", lead.monitor, "--metric", lead.column_name or lead.metric]
        for name, value in json.loads(lead.segment or "{}").items():
            words += ["--segment", f"{name}={value or ''}"]
        display.say(f"For the slices and rows: apportion {shlex.join([*words, '--chunk', ','.join(keys)])}")


def print_incidents(found: Incidents, names: list[str], only_open: bool, format: str | None, config: Path) -> None:
    records = [incident_named(found.records, name) for name in names] or by_seriousness(found.records)
    records = [record for record in records if record["status"] == OPEN or not only_open]
    findings = found.findings()
    if format == "json":
        listed = [_public(record) for record in records]
        for one in listed if names else ():
            one["findings"] = json.loads(findings[findings["incident"] == one["incident"]].to_json(orient="records"))
        print_json(listed)
    elif format:
        frame = findings if names else found.to_df().drop(columns=["monitors", "columns"])
        frame = frame[frame["incident"].isin([record["incident"] for record in records])]
        display.export(pa.Table.from_pandas(frame, preserve_index=False), format, None)
    else:
        for record in records:
            _print_one(found, record, config) if names else _say(record["status"].capitalize(), record)
        if not records:
            display.say(f"No {'open ' * only_open}incidents.")
