"""What a calculator says, so that its rows can be measured, and read again to explain a result."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from apportion.baseline.learning import Fitted
from apportion.baseline.thresholds import StandardDeviationThreshold, Threshold
from apportion.database.session import Connection, Relation, Session, connection_of
from apportion.engine.job import Job, plan_job
from apportion.engine.rows import Rows
from apportion.errors import NoRowsError
from apportion.metrics.components import Component
from apportion.plan.layout import Layout, Model
from apportion.plan.spec import EXPORT, FIT, REREAD, Spec, Task
from apportion.source.columns import Source
from apportion.source.opening import Data, Opener
from apportion.source.request import Request, naming_faults, open_request

ColumnFacts = dict[tuple[str | None, str], dict[str, float]]


class Recipe:
    spec: Spec
    connection: Connection | None = None
    fitted: Fitted | None = None
    reference: Request | None = None
    """What `fit` read, if it did so in this process."""

    is_estimator: ClassVar[bool] = False

    def lay_out(self, source: Source, model: Model) -> Layout:
        """The model is empty unless it has been fitted."""
        raise NotImplementedError

    def learn(self, job: Job, rows: Rows) -> Model:
        return {}

    def score(self, job: Job, rows: Rows) -> Rows:
        """Add the columns that come from the fitted model."""
        return rows

    def threshold_of(self, component: Component) -> Threshold | None:
        return StandardDeviationThreshold()

    def column_facts(self, model: Model) -> ColumnFacts:
        """What the model knows that helps to tell an incident from chance, by segment (None is any) and column."""
        return {}

    def given_options(self) -> dict[str, Any]:
        return {}

    @property
    def feature_columns(self) -> list[str]:
        return []

    def _features_that_are(self, categorical: bool) -> list[str]:
        kinds = self.fitted.model.get("categorical", ()) if self.fitted else ()
        return [name for name, kind in zip(self.feature_columns, kinds, strict=False) if kind == categorical]

    @property
    def continuous_column_names(self) -> list[str]:
        """Known after `fit`, where the calculator tells kinds of columns apart."""
        return self._features_that_are(categorical=False)

    @property
    def categorical_column_names(self) -> list[str]:
        return self._features_that_are(categorical=True)

    @property
    def reference_sources(self) -> list[Data]:
        return [self.reference.data, self.reference.targets] if self.reference else []

    @contextlib.contextmanager
    def reading(self, request: Request, purpose: str, also: Sequence[str] | None = ()) -> Iterator["Reading"]:
        """Open the data. `also` names more columns to read; None is all of them."""
        spec, data, fitted = self.spec, request.data, None if purpose == FIT else self.fitted
        session = Session(self.connection or (connection_of(data) if isinstance(data, Relation) else None))
        wanted = [*spec.columns(request.identifier), *(also or ())]
        options = dataclasses.replace(spec.reading, **request.reading)
        opener = Opener(session, options, wanted, everything=also is None, portable=purpose == EXPORT)
        source = open_request(opener, request, spec.time, spec.labels, fitted.types if fitted else {})
        if not source.count_rows(spec.time) and purpose != EXPORT:
            ends = (("from", request.since), ("before", request.before))
            when = "".join(f" {word} {moment}" for word, moment in ends if moment)
            remedy = "It has changed, or was a stream that is now used up."
            remedy = remedy if purpose == REREAD else "Check its path or filter."
            raise NoRowsError(f"The {'reference' if request.is_reference else 'data'} has 0 rows{when}. {remedy}")
        with naming_faults(source):
            yield Reading(self, request, purpose, source, fitted)


@dataclasses.dataclass(frozen=True)
class Reading:
    """One request's data, while it is open."""

    recipe: Recipe
    request: Request
    purpose: str
    source: Source
    fitted: Fitted | None

    @property
    def model(self) -> Model:
        return self.fitted.model if self.fitted else {}

    def layout(self) -> Layout:
        return self.recipe.lay_out(self.source, self.model)

    def job(self, layout: Layout, *, by_row: bool = False) -> Job:
        task = Task(self.purpose, by_row)
        if baseline := self.fitted and self.fitted.baseline:
            segments = tuple(baseline["segment_key"].unique().to_pylist()) if layout.counts_empty_periods else ()
            task = Task(self.purpose, by_row, baseline["typical_rows"][0].as_py() or 1, segments)
        return plan_job(self.recipe.spec, task, self.request, self.source, layout, self.model)
