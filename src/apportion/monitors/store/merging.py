"""Merges what a run delivers into the store's tables."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from apportion.database.templates import literal, render
from apportion.monitors.store.coverage import Chunk, Extent, Verdict, decide
from apportion.monitors.store.delivery import RUNS, Delivery
from apportion.monitors.store.tables import (
    FIT_LOG,
    HISTORY,
    RUN_LOG,
    Store,
    earlier_instances,
    table_names,
)


@dataclass(frozen=True)
class Kept:
    """A stored chunk that the new data did not cover."""

    monitor: str
    chunk_key: str
    reason: str


def deliver(store: Store, delivery: Delivery) -> list[Kept]:
    """Store a delivery, unless it is there already, and complete its row of the run log."""
    run, kept = delivery.run, []
    if store.records(RUN_LOG, f"run_id = {literal(run['run_id'])} AND monitor = {literal(run['monitor'])}"):
        return []
    if delivery.fit and delivery.chunks is not None:
        # Table names ignore letter case, so a monitor keeps the spelling that it was first stored under.
        monitor = (store.latest_fit(run["monitor"]) or run)["monitor"]
        store.require_free(table_names(monitor, bool(delivery.instances)))
        run["fit_id"] = store.fit_id(delivery.fit | {"monitor": monitor})
        stored, verdict = _Merge(store, monitor, delivery).apply()
        reasons = {} if delivery.replace else verdict.uncovered
        kept = [Kept(run["monitor"], old.key, reasons[old.index]) for old in stored if old.index in reasons]
        run |= {"chunks_stored": len(verdict.accepted), "chunks_kept": len(kept)}
        notes = [run.get("message"), *(f"Kept {one.chunk_key}: {one.reason}." for one in kept)]
        run["message"] = "\n".join(filter(None, notes)) or None
    store.append(RUN_LOG, [run], RUNS)
    return kept


class _Merge:
    """One delivery on its way into the history and its monitor's own tables, which share each chunk's index."""

    def __init__(self, store: Store, monitor: str, delivery: Delivery) -> None:
        self.store, self.form, self.session = store, store.form, store.form.session
        self.monitor, self.delivery = monitor, delivery
        self.current = f"monitor = {literal(monitor)} AND is_current"
        self.long = self.session.register(delivery.chunks)
        history = self.session.register(delivery.history)
        self.fresh = f"({render('monitors/store.as_history', table=history, run=delivery.run | {'monitor': monitor})})"

    def _chunks(self, table: str, lost: Mapping[int, str]) -> tuple[list[Chunk], dict[int, tuple[int, str]]]:
        """The analysis chunks, and the fit and the run of each."""
        clocks = {fit["fit_id"]: fit["clock"] for fit in self.store.records(FIT_LOG)}
        found = self.form.run("monitors/store.extents", table=table)
        chunks = [
            Chunk(index, key, start and (start, end), Extent(*extent), clocks[fit], lost.get(index))
            for index, fit, _, key, start, end, *extent in found
        ]
        return chunks, {index: (fit, run) for index, fit, run, *_ in found}

    def apply(self) -> tuple[list[Chunk], Verdict]:
        store, delivery = self.store, self.delivery
        stored: list[Chunk] = []
        origins: dict[int, tuple[int, str]] = {}
        if store.owns(HISTORY) and not store.owns(f"{self.monitor}_chunks"):  # The user has dropped it.
            self.form.update(HISTORY, {"is_current": "false"}, self.current)
        elif store.owns(HISTORY):
            shown = f"(SELECT * FROM {self.form.source(HISTORY)} WHERE {self.current})"
            stored, origins = self._chunks(
                shown, dict(self.form.run("monitors/store.lost", stored=shown, fresh=self.fresh))
            )
        verdict = decide(stored, self._chunks(self.fresh, {})[0], delivery.census, replace=delivery.replace)

        removed = {old.index for old in verdict.removed}
        staying = [(old, False) for old in stored if old.index not in removed]
        ordered = sorted(
            staying + [(new, True) for new in verdict.accepted],
            key=lambda pair: (pair[0].dates is None, pair[0].dates and pair[0].dates[0], pair[1], pair[0].index),
        )
        places = {(chunk.index, is_new): place for place, (chunk, is_new) in enumerate(ordered)}
        # Only a chunk that its own fit has worked out again, from no fewer rows, is gone for good.
        gone = {i for i in removed if origins[i][0] == delivery.run["fit_id"] and i not in verdict.uncovered}
        moves = [
            {"was": index, "place": places.get((index, False)), "gone": index in gone, "fit_id": fit, "run_id": run}
            for index, (fit, run) in origins.items()
        ]
        arrivals = [{"was": new.index, "place": places[new.index, True]} for new in verdict.accepted]
        numbers = dict.fromkeys(("was", "place", "fit_id"), pa.int64())
        schema = pa.schema(numbers | {"gone": pa.bool_(), "run_id": pa.string()})
        self.moves, self.arrivals = (self.session.register(pa.Table.from_pylist(r, schema)) for r in (moves, arrivals))
        self.any_stay, self.any_shift = bool(staying), any(places[old.index, False] != old.index for old, _ in staying)

        self._extend_judging(stored, verdict.accepted)
        self._write_history()
        self._write_chunks()
        self._write_instances(archive=bool(removed - gone))
        return stored, verdict

    def _extend_judging(self, stored: list[Chunk], accepted: list[Chunk]) -> None:
        """A moved reference judges the newest chunk and those that gain rows or labels, if they follow it."""
        fit, chunks = self.store.latest_fit(self.monitor), self.delivery.chunks
        if not (fit and fit["judged_from"] and accepted and chunks):
            return
        start = None
        if accepted[-1].dates:
            known = {(old.key, old.extent) for old in stored}
            starts = [new.dates[0] for new in accepted if new.dates and (new.key, new.extent) not in known]
            ends = chunks.filter(pc.equal(chunks["chunk_period"], "reference"))["chunk_end_date"]
            after = [one for one in starts if one > (pc.max(ends).as_py() or datetime.datetime.min)]
            start = min([fit["judged_from"], accepted[-1].dates[0], *after])
        judged_from = f"CAST({literal(start)} AS TIMESTAMP)"
        self.form.update(FIT_LOG, {"judged_from": judged_from}, f"fit_id = {fit['fit_id']}")

    def _moved(self, table: str, moves: str) -> str:
        return render("monitors/store.moved", table=table, moves=moves)

    def _among(self, condition: str) -> str:
        return f"chunk_period = 'analysis' AND chunk_index IN (SELECT was FROM {self.moves} WHERE {condition})"

    def _renumber(self, table: str, where: str) -> None:
        if self.any_shift:
            place = f"(SELECT place FROM {self.moves} WHERE was = chunk_index)"
            self.form.update(table, {"chunk_index": place}, f"{where} AND {self._among('place <> was')}")

    def _write_history(self) -> None:
        if self.store.owns(HISTORY):
            reference = "chunk_period = 'reference'"
            again = f"{reference} AND fit_id = {self.delivery.run['fit_id']}"
            self.form.delete(HISTORY, f"{self.current} AND ({again} OR {self._among('gone')})")
            earlier = f"{self.current} AND ({reference} OR {self._among('place IS NULL')})"
            self.form.update(HISTORY, {"is_current": "false"}, earlier)
            self._renumber(HISTORY, self.current)
        self.form.insert(
            self.store.claim(HISTORY), render("monitors/store.long", fresh=self.fresh, arrivals=self.arrivals)
        )

    def _write_chunks(self) -> None:
        name = self.store.claim(f"{self.monitor}_chunks")
        stored = self.form.source(name) if self.any_stay else None
        context = {"fresh": self.long, "arrivals": self.arrivals, "stored": stored, "moves": self.moves}
        self.form.replace(name, render("monitors/store.long", **context))

    def _write_instances(self, archive: bool) -> None:
        name, instances = f"{self.monitor}_instances", self.delivery.instances
        fresh = instances and self._moved(self.session.register(instances()), self.arrivals)
        if self.store.owns(name) and archive:
            earlier = render("monitors/store.earlier_instances", table=self.form.source(name), moves=self.moves)
            self.form.insert(self.store.claim(earlier_instances(self.monitor)), earlier)
        if fresh and not self.any_stay:
            self.form.replace(self.store.claim(name), fresh)
            return
        if self.store.owns(name):
            self.form.delete(name, f"({self._among('place IS NOT NULL')}) IS NOT TRUE")
            self._renumber(name, "true")
        if fresh:
            self.form.insert(self.store.claim(name), fresh)
