"""What the store hands to the incidents, and what it keeps of them."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from apportion.database.templates import render
from apportion.incidents.findings import FINDINGS
from apportion.incidents.incidents import INCIDENTS
from apportion.monitors.store.tables import FINDING_LOG, HISTORY, INCIDENT_LOG, Store

_TEXT, _TIME = pa.string(), pa.timestamp("us")


def _extended(schema: pa.Schema, more: dict[str, pa.DataType]) -> pa.Schema:
    return pa.schema(dict(zip(schema.names, schema.types, strict=True)) | more)


STORED_FINDINGS = _extended(
    FINDINGS, {"incident": _TEXT, "fit_id": pa.int64(), "precedence": pa.float64(), "withdrawn": pa.bool_()}
)
STORED_INCIDENTS = _extended(
    INCIDENTS,
    {"run_id": _TEXT, "acknowledged_at": _TIME, "note": _TEXT}
    # What people last heard of it, against which it counts as worse.
    | {"told_size": pa.float64(), "told_until": _TIME},
)


@dataclass(frozen=True)
class Stored:
    """A monitor's latest fit, and the chunks that it has worked out."""

    fit_id: int
    digest: str
    judged_from: datetime.datetime | None
    evidence: pa.Table


def stored_monitors(store: Store, names: Sequence[str]) -> dict[str, Stored]:
    found = {}
    for name in names:
        if (fit := store.latest_fit(name)) and fit["digest"]:
            query = render("monitors/store.evidence", history=store.form.source(HISTORY), fit_id=fit["fit_id"])
            evidence = store.form.session.arrow(query)
            if "analysis" in evidence["chunk_period"].unique().to_pylist():
                found[name] = Stored(fit["fit_id"], fit["digest"], fit["judged_from"], evidence)
    return found


def stored_incidents(store: Store) -> list[dict[str, Any]]:
    return sorted(store.records(INCIDENT_LOG), key=lambda record: (record["opened_at"], record["incident"]))


def stored_findings(store: Store) -> pd.DataFrame:
    table = store.table(FINDING_LOG) if store.owns(FINDING_LOG) else STORED_FINDINGS.empty_table()
    assert table is not None
    return table.to_pandas().fillna({"segment": "", "column_name": ""}).sort_values("chunk_end", ignore_index=True)


def keep_incidents(store: Store, records: Sequence[dict[str, Any]]) -> None:
    store.replace(INCIDENT_LOG, pa.Table.from_pylist(list(records), STORED_INCIDENTS))


def keep_findings(store: Store, findings: pd.DataFrame) -> None:
    findings = findings.assign(
        **{name: findings[name].mask(findings[name] == "") for name in ("segment", "column_name")}
    )
    store.replace(FINDING_LOG, pa.Table.from_pandas(findings, STORED_FINDINGS, preserve_index=False))
