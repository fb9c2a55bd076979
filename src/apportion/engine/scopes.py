"""Fitted state that each segment has its own of. Scope 0 is the whole reference, and serves new segments."""

import pyarrow as pa

from apportion.engine.rows import Rows
from apportion.plan.layout import Model


def learn_scopes(rows: Rows) -> Model:
    keys = [key for (key,) in rows.session.fetch(rows.query("engine/steps.segment_keys"))] if rows.segments else []
    return {"scopes": keys}


def scoped(rows: Rows, model: Model, *, in_both: bool = False) -> Rows:
    """Add `scope`. With `in_both`, a row appears in its segment's scope and again in scope 0."""
    if not rows.segments:
        return rows.add("scoped", {"scope": "0"})
    keys = model["scopes"]
    scopes = pa.table(
        {"segment_key": pa.array(keys, pa.string()), "scope": pa.array(range(1, len(keys) + 1), pa.int32())}
    )
    return rows.then("engine/steps.scoped", "scoped", scopes=rows.lookup(scopes), in_both=in_both)
