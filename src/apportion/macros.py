"""Generates sql/macros.sql from the catalogue and the engine's own templates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from apportion.database.session import Connection, Session, using
from apportion.database.templates import SQL_FOLDER, render
from apportion.engine.layout import Layout
from apportion.engine.reduction import Reduction, rank_rows, ranked_metrics
from apportion.engine.rows import Rows
from apportion.errors import require
from apportion.metrics.catalogue import CLASSIFICATION, REGRESSION
from apportion.metrics.classification import Classifier, class_inputs, needs_probabilities, over_classes
from apportion.metrics.components import Component
from apportion.metrics.regression import output_inputs
from apportion.metrics.shapes import Additive, Definition
from apportion.metrics.sums import Deviation, Inputs, Sums, any_imprecise
from apportion.source.columns import Column

_CHUNK_AND_SEGMENT = (Column("segment_0", "ANY"), Column("segment_1", "ANY"))
MACROS_FILE = SQL_FOLDER / "macros.sql"


class _InlineSums(Sums):
    """In an aggregate macro there is no earlier step, so each aggregate stands where it is used."""

    def aggregate(self, sql: str) -> str:
        return sql

    def deviation(self, value: str, weight: str) -> Deviation:
        return Deviation("NULL", f"apportion_squared_deviations({value}, w)")


def _aggregate_values() -> dict[str, str]:
    values = {}
    for definition in (*CLASSIFICATION.values(), *REGRESSION.values()):
        if definition.macro and not ranked_metrics([Component(definition, "", None, "")]):
            inputs = (
                output_inputs("y", "p")
                if definition.name in REGRESSION
                else Inputs(class_inputs("y", "p", "p"), "(y + p)")
            )
            values[definition.name] = definition.formula(inputs, _InlineSums(weighted=True)).value
    return values


def _class_layout(multiclass: bool) -> Layout:
    """A binary problem's components; or one class's part in a multiclass problem's, which the macro then combines."""
    classifier = Classifier([0, 1], binary=True)
    names = class_inputs("y", "p", "score_1")
    layout = Layout({}, [], derived={"scored": render("values.scored", scores=["score_1"])}, ranking=classifier.ranking)
    layout.cell_keys = ["y", "p", "scored"]
    for definition in CLASSIFICATION.values():
        if not (definition.macro or (definition.name == "confusion_matrix" and not multiclass)):
            continue
        if isinstance(definition, Additive):
            if multiclass:
                definition = (
                    replace(definition, numerator=definition.summed) if definition.summed else over_classes(definition)
                )
            if needs_probabilities([definition]):
                # Worked out row by row, so that the rest can still be counted in cells. Logits leave it undefined.
                loss, column = Inputs(names, "").bind(definition.numerator), f"{definition.name}_term"
                layout.derived[column] = (
                    f"CASE WHEN score_1 < 0 OR score_1 > 1 THEN CAST('NaN' AS DOUBLE) ELSE {loss} END"
                )
                layout.cell_means.append(column)
                layout.components.append(
                    Component.of(replace(definition, numerator=column), Inputs({}, "(y + scored)"))
                )
                continue
        layout.components += classifier.components([definition])
    return layout


@dataclass(frozen=True)
class _Core:
    """The body of one internal table macro, over rows that a public macro has typed."""

    plan: Reduction
    steps: str


def _core(layout: Layout, weighted: bool, by_row: bool, centred: bool = True) -> _Core:
    first = render("steps.named", name="apportion_source", table="query_table(apportion_table)")
    rows = Rows(Session(), (first,), "apportion_source", _CHUNK_AND_SEGMENT, weighted=weighted)
    rows = rows.add("derived", layout.derived) if layout.derived else rows
    ranked = ranked_metrics(layout.components) if by_row else []
    columns = [*rows.group, "id", "position", "y", "p", "score_1", *layout.derived, *["w"] * weighted]
    rows = rank_rows(rows, layout.ranking, ranked, columns=columns)
    plan = Reduction(rows, layout, layout.components, 0, ranked_rows=bool(ranked), rereads=by_row, centred=centred)
    return _Core(plan, rows.select("", plan.steps()))


def generate() -> str:
    regression: Sequence[Definition] = list(REGRESSION.values())
    layouts = {
        "classification": _class_layout(multiclass=False),
        "regression": Layout({}, [Component.of(definition, output_inputs("y", "p")) for definition in regression]),
        "multiclass": _class_layout(multiclass=True),
    }
    cores = {
        (task, kind, weighted): _core(layout, weighted, kind == "contributions")
        for task, layout in layouts.items()
        for kind in ("metrics", "contributions")
        for weighted in (False, True)
    }
    text = render(
        "macros",
        classification=[definition for definition in CLASSIFICATION.values() if definition.macro],
        regression=regression,
        aggregate_values=_aggregate_values(),
        needs_probabilities=needs_probabilities,
        any_imprecise=any_imprecise,
        layouts=layouts,
        cores=cores,
        uncentred={
            weighted: _core(layouts["regression"], weighted, False, centred=False) for weighted in (False, True)
        },
    )
    return re.sub(r"\n[ \n]*\n", "\n", re.sub(r" +\n", "\n", text)).replace(";\n", ";\n\n") + "\n"


def install_macros(connection: Connection, *, temporary: bool = False) -> None:
    """Create the macros in the connection's database: for this connection alone if `temporary` or read-only."""
    require(isinstance(connection, Connection), "install_macros needs a DuckDB connection.")
    with using(connection):
        ((read_only,),) = connection.sql(render("read.is_read_only")).fetchall()
        text = MACROS_FILE.read_text(encoding="utf-8")
        connection.execute(text.replace("REPLACE MACRO", "REPLACE TEMPORARY MACRO") if temporary or read_only else text)


if __name__ == "__main__":
    MACROS_FILE.write_text(generate(), encoding="utf-8")
