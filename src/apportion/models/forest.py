"""Boosted trees as plain data, so that a saved calculator needs neither pickle nor the same scikit-learn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.models.boosting import Trained
from apportion.models.repeating import PROBE_ROWS, agree

_BLOCK = 32  # Leaves to a mask.
_SLICE = 512  # Rows at a time, so that their masks stay in the cache.
_NODES = pa.schema(
    dict.fromkeys(("model", "feature", "left", "right"), pa.int32())
    | {"threshold": pa.float64(), "categories": pa.list_(pa.int32()), "missing_left": pa.bool_(), "value": pa.float64()}
)


def export_trees(boosters: Sequence[Any], code_counts: Sequence[int | None]) -> dict[str, Any]:
    """The nodes of fitted histogram-boosting regressors. scikit-learn has no public way to its trees."""
    nodes: list[tuple[Any, ...]] = []
    roots = []
    for model, booster in enumerate(boosters):
        # It moves the categorical features to the front, and renumbers the codes that it saw.
        order = sorted(range(len(code_counts)), key=lambda feature: code_counts[feature] is None)
        seen = booster._preprocessor.named_transformers_["encoder"].categories_ if any(code_counts) else []
        for (tree,) in booster._predictors:
            roots.append(first := len(nodes))
            for node in tree.nodes:
                feature, missing_left, categories = order[node["feature_idx"]], bool(node["missing_go_to_left"]), None
                if node["is_categorical"] and not node["is_leaf"]:
                    bits = np.unpackbits(
                        tree.raw_left_cat_bitsets[node["bitset_idx"]].view(np.uint8), bitorder="little"
                    )
                    goes_left = dict(zip(seen[node["feature_idx"]], bits, strict=False))
                    categories = [
                        code for code in range(code_counts[feature] or 0) if goes_left.get(code, missing_left)
                    ]
                children = (first + int(node["left"]), first + int(node["right"]))
                split = (float(node["num_threshold"]), categories, missing_left)
                nodes.append((model, -1 if node["is_leaf"] else feature, *children, *split, float(node["value"])))
    return {
        "nodes": pa.table(list(map(list, zip(*nodes, strict=True))), schema=_NODES),
        "roots": roots,
        "code_counts": list(code_counts),
        "intercepts": [float(booster._baseline_prediction.item()) for booster in boosters],
        "exponential": [booster.loss in ("poisson", "gamma") for booster in boosters],
    }


def vouched_trees(
    fitted: Sequence[Trained], code_counts: Sequence[int | None], features: np.ndarray
) -> dict[str, Any] | None:
    """The exported trees, if they predict as the boosters do: on training rows, and with values missing or unseen."""
    rows = features[:PROBE_ROWS]
    unseen = [np.nan if codes is None else codes - 1 for codes in code_counts]
    draws = np.random.default_rng(0).random(rows.shape)
    rows = np.concatenate([rows, np.where(draws < 0.15, np.nan, np.where(draws > 0.85, unseen, rows))])
    try:
        trees = export_trees([one.estimator for one in fitted], code_counts)
        ours = Forest(trees).predict(rows)
    except (AttributeError, LookupError, TypeError, ValueError):  # Another scikit-learn may lay them out otherwise.
        return None
    return trees if agree(np.column_stack([one.predict(rows) for one in fitted]), ours, 1e-9) else None


class Forest:
    """Predicts with all the models at once.

    For each feature and each of its bins, a mask a tree says which leaves a row can still reach. The AND of a row's
    masks leaves one bit a tree.
    """

    def __init__(self, trees: dict[str, Any]) -> None:
        self._trees = trees
        self._nodes = nodes = trees["nodes"].to_pylist()
        self._edges = [
            np.unique([node["threshold"] for node in nodes if node["feature"] == feature])
            if codes is None
            else np.arange(codes - 1.0)
            for feature, codes in enumerate(trees["code_counts"])
        ]
        leaves = [self._leaves(root) for root in trees["roots"]]
        blocks = [
            (root, all_leaves[start : start + _BLOCK])
            for root, all_leaves in zip(trees["roots"], leaves, strict=True)
            for start in range(0, len(all_leaves), _BLOCK)
        ]
        # The bins of a feature: one below each edge, one above them all, and one for a missing value.
        self._masks = [np.empty((len(edges) + 2, len(blocks)), np.uint32) for edges in self._edges]
        self._values = np.zeros((len(blocks), _BLOCK + 1))
        for column, (root, block) in enumerate(blocks):
            self._values[column, : len(block)] = [nodes[leaf]["value"] for leaf in block]
            for masks in self._masks:
                masks[:, column] = (1 << len(block)) - 1
            self._mark(root, {leaf: 1 << bit for bit, leaf in enumerate(block)}, column)
        self._starts = np.searchsorted([nodes[root]["model"] for root, _ in blocks], range(len(trees["intercepts"])))

    def _leaves(self, at: int) -> list[int]:
        node = self._nodes[at]
        return [at] if node["feature"] < 0 else self._leaves(node["left"]) + self._leaves(node["right"])

    def _mark(self, at: int, bits: dict[int, int], column: int) -> int:
        """Strike out the leaves that each bin cannot reach, and return the leaves below this node."""
        node = self._nodes[at]
        if node["feature"] < 0:
            return bits.get(at, 0)
        left, right = self._mark(node["left"], bits, column), self._mark(node["right"], bits, column)
        masks = self._masks[node["feature"]][:, column]
        goes_left = np.zeros(len(masks), bool)
        if node["categories"] is None:
            goes_left[: np.searchsorted(self._edges[node["feature"]], node["threshold"]) + 1] = True
        else:
            goes_left[node["categories"]] = True
        goes_left[-1] = node["missing_left"]
        masks &= ~np.where(goes_left, np.uint32(right), np.uint32(left))
        return left | right

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Rows by models."""
        bins = [
            np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
            for values, edges in zip(features.T, self._edges, strict=True)
        ]
        offsets = np.arange(len(self._values)) * (_BLOCK + 1)
        totals = np.empty((len(features), len(self._starts)))
        for start in range(0, len(features), _SLICE):
            rows = slice(start, start + _SLICE)
            reached = self._masks[0].take(bins[0][rows], axis=0)
            for masks, feature_bins in zip(self._masks[1:], bins[1:], strict=True):
                reached &= masks.take(feature_bins[rows], axis=0)
            # A block that holds none of the row's leaves counts 32 bits, and finds a value of 0 there.
            leaves = np.bitwise_count(reached - np.uint32(1)) + offsets
            totals[rows] = np.add.reduceat(self._values.take(leaves, mode="clip"), self._starts, axis=1)
        totals += self._trees["intercepts"]
        exponential = self._trees["exponential"]
        totals[:, exponential] = np.exp(totals[:, exponential])
        return totals
