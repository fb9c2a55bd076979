"""Rows on their way through a query: a chain of named steps, not yet run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from apportion.database.session import Batches, Pipe, Session, inline
from apportion.database.templates import literal, render
from apportion.errors import InvalidArgumentsError
from apportion.source.columns import Column

_FEW_LEVELS = 16


@dataclass(frozen=True)
class Rows:
    session: Session
    steps: tuple[str, ...]
    name: str
    """The last step, or a table."""
    segments: tuple[Column, ...] = ()
    weighted: bool = False
    portable: bool = False
    """The SQL must hold all that it needs."""
    costly: bool = False
    """Reading twice would repeat real work, or is impossible."""
    groups: int | None = None
    """About how many combinations of a chunk and a segment there are, if that is known."""
    dense: bool = False
    """There are no segments, and the chunks' numbers are known to lie within `groups` of each other, or nearly."""
    chunk_size: int | None = None
    """The rows of every chunk but the last, if that is known."""
    one_chunk: bool = False
    own_times: bool = True
    """Each row still has its `ts`, rather than its chunk's `first_ts` and `last_ts`."""
    pipes: list[Pipe] = field(default_factory=list)

    @property
    def segment_names(self) -> list[str]:
        return [segment.sql for segment in self.segments]

    @property
    def group(self) -> list[str]:
        return ["chunk", *self.segment_names]

    @property
    def group_bits(self) -> int:
        """Enough to number the groups, with some to spare."""
        if not self.groups or self.groups >= 65_000:
            return 31
        return 8 if self.dense and self.groups < 250 else 16

    @property
    def join_keys(self) -> list[str]:
        """With no key at all, DuckDB joins the one row of sums as constants."""
        return self.segment_names if self.one_chunk else self.group

    @property
    def segment_key(self) -> str:
        return render("values.segment_key", texts=[segment.text for segment in self.segments])

    def then(self, template: str, name: str, **context: Any) -> "Rows":
        """Add a template's steps, the last of which is called `name`."""
        return replace(self, steps=(*self.steps, render(template, rows=self, name=name, **context)), name=name)

    def add(self, name: str, columns: Mapping[str, str], *, without: Sequence[str] = ()) -> "Rows":
        return self.then("steps.add_columns", name, columns=columns, without=without)

    def only(self, name: str, columns: Sequence[str] = ("*",), where: str | None = None) -> "Rows":
        return self.then("steps.narrow", name, columns=columns, where=where)

    def select(self, body: str, *more_steps: str) -> str:
        steps = (*self.steps, *more_steps)
        return "WITH " + ",\n".join(steps) + "\n" + body if steps else body

    def query(self, template: str, **context: Any) -> str:
        return self.select(render(template, rows=self, **context))

    def columns(self) -> list[str]:
        return list(self.session.types(f"({self.query('steps.everything')})"))

    def count(self) -> int:
        return self.session.one(self.select(render("inspect.row_count", table=self.name)))[0]

    def sample(self, most: int, columns: Sequence[str]) -> pa.Table:
        """About `most` rows in source order, the same ones on every run."""
        total = self.count()
        share = None if total <= most else math.floor(most / total * 2**64)
        return self.session.arrow(self.query("steps.sample", columns=columns, share=share))

    def keep(self) -> "Rows":
        """Run the steps into a table."""
        return replace(self, steps=(), name=self.session.store(self.query("steps.everything")), costly=False)

    def lookup(self, table: pa.Table) -> str:
        """Fitted state as something that can follow FROM."""
        return inline(table) if self.portable else self.session.register(table)

    def encode(self, text: str, levels: Sequence[str], values: Sequence[float], other: float) -> str:
        """The number for a category. A missing one stays missing."""
        if len(levels) <= _FEW_LEVELS:
            place = render("values.place_among", value=text, levels=list(levels))
            numbers = [*values, other]
            return place if numbers == list(range(1, len(numbers) + 1)) else f"{literal(numbers)}[{place}]"
        table = pa.table({"level": pa.array(levels, pa.string()), "mapped": pa.array(values, pa.float64())})
        return render("values.map_many", value=text, table=self.lookup(table), default=other)

    def is_among(self, text: str, levels: Sequence[str]) -> str:
        if len(levels) <= _FEW_LEVELS:
            return f"list_contains({literal(list(levels))}, {text})"
        return f"({text} IN (FROM {self.lookup(pa.table({'level': levels}))}))"

    def through_python(
        self, what: str, transform: Callable[[Batches], Batches], added: Sequence[str], order: str = ""
    ) -> "Rows":
        """Stream the rows through a function that appends DOUBLE columns. What comes out can be read once."""
        if self.portable:
            raise InvalidArgumentsError(
                f"{what} needs Python at run time, so it cannot be exported as SQL. "
                "Use save() and load(), or `apportion run`."
            )
        reader = self.session.stream(self.query("steps.everything", order=order))
        self.pipes.append(pipe := Pipe(reader, transform))
        consumer = self.session.branch()
        name = consumer.register(pipe.reader(pa.schema([*reader.schema, *((name, pa.float64()) for name in added)])))
        return replace(self, session=consumer, steps=(), name=name, costly=True)
