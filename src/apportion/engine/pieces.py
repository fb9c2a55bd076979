"""Chunks are independent, so a run can take a few at a time, and memory never holds all the rows."""

from collections.abc import Iterator

from apportion.database.progress import progress
from apportion.engine.rows import Rows


def pieces(rows: Rows, work: str) -> Iterator[Rows]:
    plan = rows.plan
    if not plan.pieces:
        yield rows
        return
    if not plan.pieces_in_place:  # However the source is shuffled, it is read once.
        rows = rows.keep("" if plan.in_order else "chunk ASC")
    with progress(work, sum(piece.rows for piece in plan.pieces)) as advance:
        for piece in plan.pieces:
            yield rows.then("engine/steps.piece", "piece", piece=piece)
            advance(piece.rows)
