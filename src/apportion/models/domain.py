"""Scores each chunk's rows with classifiers that were trained to tell the chunk from the reference."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.database.session import Batches
from apportion.models import boosting
from apportion.models.features import matrix

TRAINING_ROWS = 5_000  # From each side.
COMPARISON_ROWS = 20_000
_STAND_IN_ROWS = 2_000  # For a segment that the reference sample lacks.
_LARGEST = float(np.finfo(np.float32).max)


def _by_chunk(batches: Batches) -> Iterator[tuple[int, Batches]]:
    def slices() -> Batches:
        for batch in batches:
            starts = np.unique(batch["chunk"].to_numpy(), return_index=True)[1]
            for start, end in itertools.pairwise([*starts, batch.num_rows]):
                yield batch.slice(start, end - start)

    return itertools.groupby(slices(), key=lambda batch: batch["chunk"][0].as_py())


@dataclass
class DomainScorer:
    """Takes rows chunk by chunk, each chunk shuffled. It gives them `y` = 1 and an out-of-fold `score_1`, and follows
    them with reference rows of `y` = 0, scored by the same fits, for SQL to rank them against."""

    reference: pa.Table
    features: Sequence[str]
    segments: Sequence[str]
    folds: int
    new_estimator: Callable[[np.ndarray, np.ndarray], Any]
    within_reference: bool
    advance: Callable[[int], None]

    def __call__(self, batches: Batches) -> Batches:
        reference, scopes = self._matrix(self.reference), self.reference["scope"].to_numpy()
        for chunk, parts in _by_chunk(batches):
            others = np.flatnonzero((self.reference["chunk"].to_numpy() != chunk) | (not self.within_reference))
            others = others if self.segments else others[:COMPARISON_ROWS]
            head = []
            for part in parts:
                head.append(part)
                if sum(map(len, head)) >= TRAINING_ROWS:
                    break
            models = self._fit(
                reference[others[:TRAINING_ROWS]], self._matrix(pa.Table.from_batches(head))[:TRAINING_ROWS]
            )
            seen, groups = 0, []
            for part in itertools.chain(head, parts):
                yield self._scored(part, 1, self._predict(models, self._matrix(part), seen))
                groups.append(self._distinct(pa.Table.from_batches([part])))
                seen += len(part)
                self.advance(len(part))
            scores = self._predict(models, reference[others], 0)
            yield from self._comparison(
                self._distinct(pa.concat_tables(groups)), head[0].schema, scores, scopes[others]
            )

    def _matrix(self, rows: pa.Table | pa.RecordBatch) -> np.ndarray:
        return np.clip(matrix(rows, self.features), -_LARGEST, _LARGEST)

    def _distinct(self, rows: pa.Table) -> pa.Table:
        return rows.group_by(["chunk", "scope", *self.segments], use_threads=False).aggregate([])

    def _fit(self, reference: np.ndarray, chunk: np.ndarray) -> list[Any]:
        """One model a fold; none if a side is too small to split."""
        from sklearn.base import clone

        if min(len(reference), len(chunk)) < max(self.folds, 5):
            return []
        features = np.concatenate([reference, chunk])
        target = np.repeat([0, 1], [len(reference), len(chunk)])
        fold = np.concatenate([np.arange(len(reference)), np.arange(len(chunk))]) % self.folds
        estimator = self.new_estimator(features, target)
        return [
            boosting.fit(clone(estimator, safe=False), features[fold != k], target[fold != k])
            for k in range(self.folds)
        ]

    def _predict(self, models: list[Any], features: np.ndarray, first: int) -> np.ndarray:
        scores = np.full(len(features), np.nan)
        for fold, model in enumerate(models):
            rows = slice((fold - first) % self.folds, None, self.folds)
            if len(features[rows]):
                scores[rows] = model.predict_proba(features[rows])[:, 1]
        return scores

    @staticmethod
    def _scored(rows: pa.RecordBatch, label: int, scores: np.ndarray) -> pa.RecordBatch:
        labelled = rows.append_column("y", pa.array(np.full(len(rows), float(label))))
        return labelled.append_column("score_1", pa.array(scores, from_pandas=True))

    def _comparison(self, groups: pa.Table, schema: pa.Schema, scores: np.ndarray, scopes: np.ndarray) -> Batches:
        """Each segment of the chunk is ranked against the reference rows of the same segment."""
        order = np.argsort(scopes, kind="stable")
        wanted = groups["scope"].to_numpy()
        bounds = zip(*(np.searchsorted(scopes[order], wanted, side) for side in ("left", "right")), strict=True)
        chosen = [order[start:end] if end > start else np.arange(len(scores))[:_STAND_IN_ROWS] for start, end in bounds]
        keys = groups.take(np.repeat(np.arange(len(chosen)), list(map(len, chosen))))
        columns = [
            keys[field.name].combine_chunks() if field.name in keys.column_names else pa.nulls(len(keys), field.type)
            for field in schema
        ]
        yield self._scored(pa.record_batch(columns, schema=schema), 0, scores[np.concatenate(chosen)])
