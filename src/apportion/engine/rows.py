"""Rows on their way through a query: a chain of named steps, not yet run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from apportion.database.session import Batches, Pipe, Session, inline
from apportion.database.templates import literal, render
from apportion.errors import NotExportableError
from apportion.plan.plan import Plan
from apportion.source.columns import Column


@dataclass(frozen=True)
class Rows:
    session: Session
    plan: Plan
    steps: tuple[str, ...]
    name: str
    """The last step, or a table."""
    size: int = 0
    """The most rows that one query meets."""
    segments: tuple[Column, ...] = ()
    stamps: tuple[str, ...] = ()
    """Which of `first_ts` and `last_ts` they have. A chunk's is the least, or the greatest, of its rows'."""
    weighted: bool = False
    portable: bool = False
    """The SQL must hold all that it needs."""
    costly: bool = False
    """Reading twice would repeat real work, or is impossible."""
    pooled_chunks: int = 0
    """How many chunks have been made into one."""

    @property
    def segment_names(self) -> list[str]:
        return [segment.sql for segment in self.segments]

    @property
    def group(self) -> list[str]:
        return ["chunk", *self.segment_names]

    @property
    def join_keys(self) -> list[str]:
        """With no key at all, DuckDB joins the one row of sums as constants."""
        return self.segment_names if self.pooled_chunks else self.group

    @property
    def segment_key(self) -> str:
        return render("values.segment_key", texts=[segment.text for segment in self.segments])

    @property
    def stamp_aggregates(self) -> dict[str, str]:
        return {name: f"{'min' if name == 'first_ts' else 'max'}({name})" for name in self.stamps}

    def weigh(self, value: str) -> str:
        return f"w * {value}" if self.weighted else value

    def then(self, template: str, name: str, **context: Any) -> "Rows":
        """Add a template's steps, the last of which is called `name`."""
        return replace(self, steps=(*self.steps, render(template, rows=self, name=name, **context)), name=name)

    def add(self, name: str, columns: Mapping[str, str], *, without: Sequence[str] = ()) -> "Rows":
        rest = f"* EXCLUDE ({', '.join(without)})" if without else "*"
        return self.only(name, [rest, *(f"{value} AS {column}" for column, value in columns.items())])

    def only(self, name: str, columns: Sequence[str] = ("*",), where: str | None = None) -> "Rows":
        return self.then("engine/steps.select", name, columns=columns, where=where)

    def shared(self, name: str) -> "Rows":
        """For several later steps to read."""
        return replace(self.then("engine/steps.shared", name), costly=False)

    def pool(self, chunks: int) -> "Rows":
        """All of them as one chunk."""
        return replace(self.only("pooled", ["* REPLACE (0 AS chunk)"]), pooled_chunks=chunks)

    def select(self, body: str, *more_steps: str) -> str:
        steps = (*self.steps, *more_steps)
        return "WITH " + ",\n".join(steps) + "\n" + body if steps else body

    def query(self, template: str, **context: Any) -> str:
        return self.select(render(template, rows=self, **context))

    def everything(self, order: str = "") -> str:
        return self.select(f"SELECT * FROM {self.name}{f' ORDER BY {order}' * bool(order)}")

    def columns(self) -> list[str]:
        return list(self.session.types(f"({self.everything()})"))

    def sample(self, most: int, columns: Sequence[str]) -> pa.Table:
        """About `most` rows, the same on every run. In order of time, so that a fit does not hang on how files lie."""
        (total,) = self.session.one(self.select(f"SELECT count(*) FROM {self.name}"))
        share = math.floor(min(most / max(total, 1), 1) * 2**64)
        return self.session.arrow(self.query("engine/steps.sample", columns=columns, share=share))

    def keep(self, order: str = "", table: str | None = None) -> "Rows":
        """Run the steps into a table: a new one, or that one."""
        return replace(self, steps=(), name=self.session.store(self.everything(order), table), costly=False)

    def lookup(self, table: pa.Table) -> str:
        """Fitted state as something that can follow FROM."""
        return inline(table) if self.portable else self.session.lookup(table)

    def encode(self, text: str, levels: Sequence[str], values: Sequence[float], other: float) -> str:
        """The number for a category. A missing one stays missing."""
        if len(levels) <= self.plan.listed_levels:
            place = render("values.place_among", value=text, levels=list(levels))
            numbers = [*values, other]
            return place if numbers == list(range(1, len(numbers) + 1)) else f"{literal(numbers)}[{place}]"
        table = pa.table({"level": pa.array(levels, pa.string()), "mapped": pa.array(values, pa.float64())})
        return render("values.map_many", value=text, table=self.lookup(table), default=other)

    def is_among(self, text: str, levels: Sequence[str]) -> str:
        if len(levels) <= self.plan.listed_levels:
            return f"list_contains({literal(list(levels))}, {text})"
        return f"({text} IN (FROM {self.lookup(pa.table({'level': levels}))}))"

    def through_python(
        self, what: str, transform: Callable[[Batches], Batches], added: Sequence[str], order: str = ""
    ) -> "Rows":
        """Stream the rows through a function that appends DOUBLE columns. What comes out can be read once."""
        if self.portable:
            raise NotExportableError(
                f"{what} needs Python at run time, so it cannot be exported as SQL. "
                "Use save() and load(), or `apportion run`."
            )
        reader = self.session.stream(self.everything(order))
        self.session.pipes.append(pipe := Pipe(reader, transform))
        consumer = self.session.branch()
        name = consumer.register(pipe.reader(pa.schema([*reader.schema, *((name, pa.float64()) for name in added)])))
        return replace(self, session=consumer, steps=(), name=name, costly=True)
