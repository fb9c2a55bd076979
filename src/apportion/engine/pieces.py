"""Chunks are independent, so a run can take a few at a time, and memory never holds all the rows."""

from collections.abc import Iterator

from apportion.database.progress import progress
from apportion.engine.rows import Rows


def copied(rows: Rows) -> Rows:
    """As a table, in which each piece lies together. However the source is shuffled, it is read once."""
    plan = rows.plan
    rows = rows.add("copied", {}, without=["stored_ts"]) if plan.pieces_in_place else rows
    return rows.keep("chunk ASC" * bool(plan.pieces and not plan.in_order))


def pieces(rows: Rows, work: str, *, are_copied: bool = False) -> Iterator[Rows]:
    plan = rows.plan
    if not plan.pieces:
        yield rows
        return
    in_place = plan.pieces_in_place and not are_copied
    rows = rows if in_place or are_copied else copied(rows)
    with progress(work, sum(piece.rows for piece in plan.pieces)) as advance:
        for piece in plan.pieces:
            yield rows.then("engine/steps.piece", "piece", piece=piece, in_place=in_place)
            advance(piece.rows)
