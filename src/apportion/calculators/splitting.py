"""Cuts a pandas frame into the chunks that a calculator would measure."""

import datetime
from dataclasses import dataclass, field
from typing import Any

from apportion.arguments import Names, as_subset
from apportion.calculators.statistics import SummaryStatsRowCountCalculator
from apportion.chunks import Chunker
from apportion.engine.run import Request, Run
from apportion.errors import require


@dataclass(frozen=True, eq=False)
class Chunk:
    key: str
    data: Any = field(repr=False)
    chunk_index: int
    start_index: int
    end_index: int
    start_datetime: datetime.datetime | None
    end_datetime: datetime.datetime | None

    def __len__(self) -> int:
        return len(self.data)


def split(chunker: Chunker, data: Any, columns: Names | None) -> list[Chunk]:
    import pandas as pd

    require(
        isinstance(data, pd.DataFrame),
        f"split takes a pandas frame, not a {type(data).__name__}. Give other data to a calculator, with chunker=.",
    )
    counter = SummaryStatsRowCountCalculator(chunker=chunker)
    counted = [row for row in counter.calculate(data).table.to_pylist() if row["rows"]]
    with Run(counter, Request(data)) as run:
        rows = run.rows(run.layout(), numbered=True)
        order = f"chunk ASC, {'ts ASC, ' * bool(run.timestamps)}position ASC"
        positions = rows.session.arrow(rows.query("steps.everything", order=order))["position"].to_numpy()
    chosen = data if columns is None else data[as_subset(columns, "columns", list(data.columns))]
    ordered = chosen.iloc[positions].reset_index(drop=True)
    return [
        Chunk(
            row["chunk_key"],
            ordered.iloc[row["start_index"] : row["end_index"] + 1],
            index,
            *(row[name] for name in ("start_index", "end_index", "chunk_start_date", "chunk_end_date")),
        )
        for index, row in enumerate(counted)
    ]
