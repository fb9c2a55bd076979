"""Generates sql/macros.sql from the catalogue and the engine's own templates."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from apportion.database.session import Connection, Session, using
from apportion.database.templates import SQL_FOLDER, render
from apportion.engine.ranking import rank_rows
from apportion.engine.reduction import Reduction
from apportion.engine.rows import Rows
from apportion.errors import require
from apportion.metrics.catalogue import CLASSIFICATION, REGRESSION
from apportion.metrics.classification import Classifier, class_inputs
from apportion.metrics.components import Component
from apportion.metrics.ranked import Ranked
from apportion.metrics.regression import output_inputs
from apportion.metrics.shapes import PREDICTIONS, PROBABILITIES, Additive, ConfusionMatrix
from apportion.metrics.sums import Deviation, Formula, Inputs, Sums, any_imprecise
from apportion.plan.layout import Layout
from apportion.plan.planner import choose_plan
from apportion.plan.profile import Profile
from apportion.plan.spec import EXPORT, Spec, Task
from apportion.source.columns import Column
from apportion.source.numbers import MISSING_WORDS

_CHUNK_AND_SEGMENT = (Column("segment_0", "ANY"), Column("segment_1", "ANY"))
_WALK = {
    "t": "(run.tied_positive / run.tied)",
    "weight_over": "run.above",
    "weight_above": "(run.above + run.tied)",
    "positive_tied": "run.tied_positive",
    "positive_above": "(run.positive_above + run.tied_positive)",
    "chunks": "1",
}
MACROS_FILE = SQL_FOLDER / "macros.sql"


class _InlineSums(Sums):
    """In an aggregate macro there is no earlier step, so each aggregate stands where it is used."""

    def aggregate(self, sql: str, merge: str = "sum") -> str:
        return sql

    def deviation(self, value: str, weight: str) -> Deviation:
        return Deviation("NULL", f"apportion_squared_deviations({value}, w)")


def _aggregates() -> str:
    classification, additive, ranked = [one for one in CLASSIFICATION.values() if one.macro], {}, []
    for metric in (*classification, *REGRESSION.values()):
        if isinstance(metric, Ranked):
            ranked.append((metric, _WALK | {name: f"run.{name}" for name in ("positive", "negative", *metric.totals)}))
            continue
        inputs = (
            output_inputs("y", "p") if metric.name in REGRESSION else Inputs(class_inputs("y", "p", "p"), "(y + p)")
        )
        additive[metric.sql_name] = metric.formula(inputs, _InlineSums(weighted=True)).value
    # What is added up over the classes needs no positive label, so it takes any number of them.
    forms = [
        "classes" if one.needs == PREDICTIONS and getattr(one, "summed", None) else one.needs for one in classification
    ]
    context = {"regression": REGRESSION.values(), "classification": zip(classification, forms, strict=True)}
    return render("macros/aggregates", additive=additive, ranked=ranked, **context)


def _class_layout(multiclass: bool) -> Layout:
    """A binary problem's components; or one class's part in a multiclass problem's, which the macro then combines."""
    classifier, components = Classifier([0, 1], binary=True), []
    derived = {"scored": render("values.scored", scores=["score_1"])}
    for metric in CLASSIFICATION.values():
        if not (metric.macro or (isinstance(metric, ConfusionMatrix) and not multiclass)):
            continue
        if isinstance(metric, Additive) and multiclass:
            metric = replace(metric, numerator=metric.summed) if metric.summed else metric.of_one_class()
        if isinstance(metric, Additive) and metric.needs == PROBABILITIES:
            # Worked out row by row, so that the rest can still be counted in cells. Logits leave it undefined.
            loss, column = Inputs(class_inputs("y", "p", "score_1"), "").bind(metric.numerator), f"{metric.name}_term"
            derived[column] = f"CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE {loss} END"
            components.append(
                Component.of(replace(metric, numerator=column), Inputs({}, "(y + scored)", means=(column,)))
            )
        else:
            components += classifier.components([metric])
    return Layout({}, components, derived=derived, cell_keys=["y", "p", "scored"], ranking=classifier.ranking)


@dataclass(frozen=True)
class _Core:
    """The body of one inner table macro."""

    rows: Rows
    components: list[Component]
    formulas: list[Formula]
    imprecise: str

    @classmethod
    def of(cls, layout: Layout, weighted: bool, *, by_row: bool = False, quick: bool = False) -> "_Core":
        spec = Spec(segments=("chunk", "segment"), weight="w" if weighted else None)
        plan = replace(choose_plan(spec, layout, Task(EXPORT, by_row), Profile()), quick_variance=quick)
        rows = Rows(
            Session(), plan, (), "query_table(apportion_table)", 0, _CHUNK_AND_SEGMENT, weighted=weighted, portable=True
        )
        columns = [*rows.group, "id", "position", "y", "p", "score_1", *layout.derived, *["w"] * weighted]
        ranked = layout.ranked if by_row else []
        rows = rank_rows(rows.add("apportion_source", layout.derived), layout.ranking, ranked, columns=columns)
        reduction = Reduction(rows, layout, bool(ranked))
        formulas = reduction.formulas
        return cls(reduction.reduced(rows, rereads=by_row), layout.components, formulas, any_imprecise(formulas))


def _tables(task: str, layout: Layout) -> Iterator[str]:
    for weighted in (False, True):
        name = f"apportion_{task}_{{}}{'_weighted' * weighted}".format
        quick = _Core.of(layout, weighted, quick=True)
        retries = quick.imprecise != "false"
        yield render(
            "macros/tables.metrics_core", name=name("metrics") + "_centred" * retries, core=_Core.of(layout, weighted)
        )
        if retries:
            yield render("macros/tables.retrying_core", name=name("metrics"), quick=quick)
        core = _Core.of(layout, weighted, by_row=True)
        yield render("macros/tables.contributions_core", name=name("contributions"), core=core)
    summed = [one.metric for one in layout.components if getattr(one.definition, "summed", None)]
    yield render("macros/tables.public", task=task, components=layout.components, summed=summed)


def generate() -> str:
    layouts = {
        "classification": _class_layout(multiclass=False),
        "regression": Layout({}, [Component.of(metric, output_inputs("y", "p")) for metric in REGRESSION.values()]),
        "multiclass": _class_layout(multiclass=True),
    }
    parts = [render("macros/values", missing_words=sorted(MISSING_WORDS)), _aggregates()]
    text = "\n".join(parts + [part for task, layout in layouts.items() for part in _tables(task, layout)])
    return re.sub(r"\n[ \n]*\n", "\n", re.sub(r" +\n", "\n", text)).replace(";\n", ";\n\n") + "\n"


def install_macros(connection: Connection, *, temporary: bool = False) -> None:
    """Create the macros in the connection's database: for this connection alone if `temporary` or read-only."""
    require(isinstance(connection, Connection), "install_macros needs a DuckDB connection.")
    with using(connection):
        ((read_only,),) = connection.sql(render("source/read.is_read_only")).fetchall()
        text = MACROS_FILE.read_text(encoding="utf-8")
        connection.execute(text.replace("REPLACE MACRO", "REPLACE TEMPORARY MACRO") if temporary or read_only else text)


if __name__ == "__main__":
    MACROS_FILE.write_text(generate(), encoding="utf-8")
