"""Components of a classifier. Realized and estimated differ only in the truth, and binary is one class.

The rows have `y` and `p`, the numbers of the true and predicted class; `score_<k>`; `scored`, which is 1, or 0 if a
score is infinite; and, for an estimate, the probabilities `t_<k>`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from apportion.database.templates import add, list_literal
from apportion.metrics.components import Component, average
from apportion.metrics.ranked import Ranked
from apportion.metrics.shapes import PREDICTIONS, PROBABILITIES, Additive, ConfusionMatrix, Definition, Payoff
from apportion.metrics.sums import Formula, Inputs, Ranking, Sums

CELLS = ("tp", "fp", "fn", "tn")
_BINARY_CELLS = {"true_positive": (1, 1), "true_negative": (0, 0), "false_positive": (0, 1), "false_negative": (1, 0)}


def needing(what: str, definitions: Sequence[Any]) -> list[str]:
    return [definition.name for definition in definitions if definition.needs == what]


def class_inputs(t: str, p: str, s: str = "NULL") -> dict[str, str]:
    cells = (f"({t} * {p})", f"((1 - {t}) * {p})", f"({t} * (1 - {p}))", f"((1 - {t}) * (1 - {p}))")
    return dict(zip(CELLS, cells, strict=True)) | {"t": t, "s": s}


@dataclass(frozen=True)
class Classifier:
    classes: Sequence[object]
    binary: bool
    estimated: bool = False
    normalize_confusion_matrix: str | None = None
    payoffs: Sequence[Sequence[float]] = ()
    value_per_prediction: bool = False

    @property
    def scored_classes(self) -> range:
        return range(1, 2) if self.binary else range(len(self.classes))

    def _is(self, column: str, number: int) -> str:
        if self.binary:
            return column if number else f"(1 - {column})"
        return f"CAST({column} = {number} AS TINYINT)"

    def _truth(self, number: int) -> str:
        if not self.estimated:
            return self._is("y", number)
        return self._is("t_1", number) if self.binary else f"t_{number}"

    @functools.cached_property
    def ranking(self) -> Ranking:
        return Ranking(
            truths=tuple(map(self._truth, self.scored_classes)),
            scores=tuple(f"score_{number}" for number in self.scored_classes),
            witness="scored" if self.estimated else "(y + scored)",
            estimated=self.estimated,
            means=tuple(map(self._truth, self.scored_classes)) if self.estimated else (),
        )

    def _inputs(self, number: int, definition: Additive, **more: str) -> Inputs:
        names = class_inputs(self._truth(number), self._is("p", number), f"score_{number}") | more
        truth = "scored" if self.estimated else "y"
        witness = "(y + scored)" if definition.needs == PROBABILITIES else f"({truth} + p)"
        return Inputs(names, witness, self.estimated, always_finite=True, means=self.ranking.means)

    def _of_class(self, definition: Additive, number: int, sums: Sums) -> Formula:
        inputs = self._inputs(number, definition)
        if definition.custom and self.estimated:
            # A user's expression need not be linear in the cells, so take its expectation over the two truths.
            def expected(expression: str) -> str:
                yes, no = (Inputs(class_inputs(t, self._is("p", number)), "").bind(expression) for t in "10")
                return f"{self._truth(number)} * {yes} + (1 - {self._truth(number)}) * {no}"

            denominator = definition.denominator
            denominator = denominator if denominator in (None, "1") else expected(str(denominator))
            definition = replace(definition, numerator=expected(definition.numerator), denominator=denominator)
        return definition.formula(inputs, sums)

    def _additive(self, definition: Additive, sums: Sums) -> Formula:
        if self.binary or (definition.custom and definition.needs != PREDICTIONS):
            return self._of_class(definition, self.scored_classes[0], sums)
        if definition.summed:
            terms = add(self._inputs(number, definition).bind(definition.summed) for number in self.scored_classes)
            return replace(definition, numerator=terms).formula(self._inputs(0, definition), sums)
        parts = [self._of_class(definition.of_one_class(), number, sums) for number in self.scored_classes]
        return average(parts, sums, total=definition.is_total)

    def _confusion_matrix(self, definition: Additive) -> list[Component]:
        cells = _BINARY_CELLS
        if not self.binary:
            numbered = list(enumerate(self.classes))
            cells = {f"true_{true}_pred_{said}": (i, j) for i, true in numbered for j, said in numbered}
        normalize = self.normalize_confusion_matrix
        if normalize:
            denominator = {"all": "1", "true": "tp + fn", "pred": "tp + fp"}[normalize]
            definition = replace(definition, denominator=denominator, range=(0, 1))
        components = []
        for name, (true, said) in cells.items():
            cell = replace(definition, direction="higher" if true == said else "lower")
            product = f"{self._truth(true)} * {self._is('p', said)}"
            inputs = self._inputs(said if normalize == "pred" else true, definition, cell=product)
            components.append(Component(cell, name, None, name, functools.partial(cell.formula, inputs)))
        return components

    def _business_value(self, definition: Additive) -> Component:
        payoff = add(
            f"{self._truth(true)} * {list_literal(row, 'DOUBLE')}[p + 1]" for true, row in enumerate(self.payoffs)
        )
        if self.value_per_prediction:
            definition = replace(definition, denominator="1")
        return Component.of(definition, self._inputs(0, definition, payoff=payoff))

    def _components(self, definition: Definition) -> list[Component]:
        name = definition.name
        if isinstance(definition, Ranked):
            return [Component(definition, name, None, name, functools.partial(definition.rank, self.ranking))]
        assert isinstance(definition, Additive)
        if isinstance(definition, ConfusionMatrix):
            return self._confusion_matrix(definition)
        if isinstance(definition, Payoff):
            return [self._business_value(definition)]
        return [Component(definition, name, None, name, functools.partial(self._additive, definition))]

    def components(self, definitions: Sequence[Definition]) -> list[Component]:
        found = [component for definition in definitions for component in self._components(definition)]
        if not self.estimated:
            return found
        realized = replace(self, estimated=False).components(definitions)
        return [replace(estimate, realized=truth.formula) for estimate, truth in zip(found, realized, strict=True)]
