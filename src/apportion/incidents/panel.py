"""One monitor's evidence as matrices, with a row a series and a column a chunk."""

import dataclasses
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from apportion.incidents.evidence import ESTIMATED, GAP, OF_COMPONENT, OF_SERIES, REALIZED, VOLUME, distinct
from apportion.tables.names import CHUNK_COLUMNS

_CELLS = (
    *("value", "realized", "sampling_error", "rows", "rows_used", "rows_labelled"),
    *("alert", "lower_threshold", "upper_threshold", "score_variety", "prediction_variety"),
)
_TICK = pd.Timedelta(microseconds=1)


@dataclass(frozen=True)
class Panel:
    series: pd.DataFrame
    """monitor, segment, column_name, metric, `is_new`, and what the evidence says of each."""
    chunks: pd.DataFrame
    """key, start, end, is_reference and elapsed, in order. Without times, a row counts as a microsecond."""
    cells: dict[str, np.ndarray]

    @property
    def references(self) -> int:
        """The reference's chunks come first."""
        return int(self.chunks["is_reference"].sum())

    @property
    def is_periodic(self) -> bool:
        return not self.chunks["key"].iloc[-1].startswith("[")

    def fact(self, name: str) -> np.ndarray:
        return self.series[name].to_numpy()[:, None]

    def of_kind(self, *kinds: str) -> np.ndarray:
        return self.series["kind"].isin(kinds).to_numpy()[:, None]

    def only(self, chosen: np.ndarray) -> "Panel":
        cells = {name: matrix[chosen] for name, matrix in self.cells.items()}
        return Panel(self.series.iloc[chosen].reset_index(drop=True), self.chunks, cells)


def chunks_of(table: pa.Table) -> pd.DataFrame:
    frame = table.select(CHUNK_COLUMNS).to_pandas()
    keys, dated = frame["chunk_key"], frame["chunk_start_date"].notna()
    start, end = (frame[f"chunk_{name}_date"].astype("datetime64[us]") for name in ("start", "end"))
    if not dated.all():
        places = keys[~dated].str.extract(r"\[(\d+):(\d+)").astype("int64")
        start[~dated], end[~dated] = (places[side].to_numpy().astype("datetime64[us]") for side in (0, 1))
    is_reference = frame["chunk_period"] == "reference"
    return pd.DataFrame({"key": keys, "start": start, "end": end + _TICK, "is_reference": is_reference})


def panel_of(monitor: str, evidence: pa.Table) -> Panel:
    table = evidence.flatten()
    table = table.rename_columns([name.removeprefix("evidence.") for name in table.column_names])
    if table["kind"].null_count:
        table = table.filter(table["kind"].is_valid())
    firsts, row = distinct(table, ["segment", "column_name", "metric"])
    series = table.select(["segment", "column_name", "metric", *OF_COMPONENT, *OF_SERIES]).take(firsts).to_pandas()
    series = series.fillna({"segment": "", "column_name": ""}).assign(monitor=monitor)

    firsts, column = distinct(table, ["chunk_period", "chunk_index"])
    named = table.select(CHUNK_COLUMNS).take(firsts)
    order = pc.sort_indices(named, [("chunk_period", "descending"), ("chunk_index", "ascending")]).to_numpy()
    chunks, column = chunks_of(named.take(order)), np.argsort(order)[column]
    # Only the last period can still be filling. One that the store kept unfinished is simply small.
    elapsed = table["elapsed"].to_numpy()[column == len(chunks) - 1]
    chunks["elapsed"] = np.append(np.full(len(chunks) - 1, np.nan), np.fmin.reduce(elapsed))

    cells, place = {}, row * len(chunks) + column
    for name in _CELLS:
        cells[name] = np.full((len(series), len(chunks)), 0.0 if name in ("rows", "rows_used", "alert") else np.nan)
        if table[name].null_count < len(table):
            cells[name].ravel()[place] = table[name].cast(pa.float64(), safe=False).to_numpy()
    references = int(chunks["is_reference"].sum())
    series["is_new"] = bool(references) & ~cells["rows"][:, :references].any(axis=1)
    return Panel(series, chunks, cells)


def _donors(panel: Panel) -> dict[str, list[str]]:
    """For each new segment, the known ones that share most of its values."""
    series = panel.series
    known, new = (series["segment"][series["is_new"] == flag].unique() for flag in (False, True))
    values = {segment: set(json.loads(segment or "{}").items()) for segment in (*known, *new)}
    found = {}
    for segment in new if len(known) else ():
        shared = [len(values[segment] & values[other]) for other in known]
        found[segment] = [other for other, count in zip(known, shared, strict=True) if count == max(shared)]
    return found


def with_borrowed_reference(panel: Panel) -> Panel:
    """A new segment takes each reference chunk from one of the known ones in turn, so that it may differ as they do.

    `compared` is the number of reference rows that a chunk was compared with.
    """
    series, k = panel.series.copy(), panel.references
    own = pd.Series(panel.cells["rows_used"][:, :k].sum(axis=1))
    whole = own.groupby([series["column_name"], series["metric"]]).transform("sum")
    compared = np.repeat(own.where(own > 0, whole).to_numpy()[:, None], len(panel.chunks), axis=1)
    cells = panel.cells | {"compared": compared}
    donors = _donors(panel)
    if not donors:
        return dataclasses.replace(panel, cells=cells)
    cells = {name: matrix.copy() for name, matrix in cells.items()}
    keys = list(zip(series["segment"], series["column_name"], series["metric"], strict=True))
    places, tails = {key: at for at, key in enumerate(keys)}, series["kurtosis"].to_numpy(copy=True)
    for at in np.flatnonzero(series["is_new"] & (series["kind"] != VOLUME)):
        segment, *component = keys[at]
        lenders = np.array([places[key] for one in donors[segment] if (key := (one, *component)) in places], int)
        if len(lenders):
            # By their rows, in the golden ratio's order, which no season shares.
            shares = np.cumsum(own[lenders].to_numpy() + 1)
            turns = lenders[np.searchsorted(shares, np.arange(k) * 0.618034 % 1 * shares[-1])]
            tails[at] = np.fmax.reduce(tails[lenders])
            for matrix in cells.values():
                matrix[at, :k] = matrix[turns, np.arange(k)]
    return Panel(series.assign(kurtosis=tails), panel.chunks, cells)


def with_realized(panel: Panel, judged_elsewhere: set[str]) -> list[Panel]:
    """An estimator's labels give two more series: the realized value, and how far the estimate is from it."""
    cells = panel.cells
    if not panel.of_kind(ESTIMATED).all():
        return [panel]
    labelled = np.nan_to_num(cells["rows_labelled"])
    ratio = labelled / cells["rows_used"]
    is_total = panel.fact("is_total")
    shared = cells | {
        "rows_used": labelled,
        "sampling_error": cells["sampling_error"] * np.where(is_total, ratio**0.5, ratio**-0.5),
        "alert": np.zeros_like(labelled),
    }
    series = panel.series.assign(has_own_threshold=False)
    realized = Panel(series.assign(kind=REALIZED), panel.chunks, shared | {"value": cells["realized"]})
    gaps = shared | {"value": cells["realized"] - cells["value"] * np.where(is_total, ratio, 1)}
    gap = Panel(series.assign(kind=GAP, direction=None, is_share=False), panel.chunks, gaps)
    return [panel, gap, realized.only(np.flatnonzero(~series["metric"].isin(judged_elsewhere)))]
