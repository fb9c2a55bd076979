"""Reads class labels, however they are typed or spelled, as class numbers."""

import decimal
import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from apportion import limits
from apportion.database.session import Session
from apportion.database.templates import literal, render
from apportion.errors import InvalidDataError, listing
from apportion.source.columns import Column, Source
from apportion.source.numbers import MISSING_WORDS

Label = str | int | float | bool


def plain(label: object) -> Label:
    """A label as plain data, with 1.0 as 1."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, float | decimal.Decimal):
        return int(label) if float(label).is_integer() else float(label)
    return label if isinstance(label, int) else str(label)


@functools.lru_cache(maxsize=10_000, typed=True)
def _meaning(label: Label) -> Label:
    """What makes two spellings one label. SQL says, so that the macros and exported queries read labels alike."""
    if isinstance(label, int):
        return label
    (text,) = Session().one(f"SELECT {render('source/labels.meaning', text=literal(str(label)))}")
    return int(text) if re.fullmatch(r"-?(0|[1-9]\d*)", text) else text


def _is_missing(label: Label) -> bool:
    return _meaning(label) in MISSING_WORDS


def position_of(label: Label, classes: Sequence[Label]) -> int | None:
    if label in classes:
        return classes.index(label)
    return next((index for index, known in enumerate(classes) if _meaning(known) == _meaning(label)), None)


def sort_labels(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def _counted(counts: Counter[Label]) -> str:
    shown = [f"{label!r} ({count:,} row{'s' * (count != 1)})" for label, count in counts.most_common(10)]
    return ", ".join(shown) + (f" and {len(counts) - 10:,} more" if len(counts) > 10 else "")


@dataclass(frozen=True)
class Labels:
    """The label columns of a source, and the values that each holds."""

    source: Source
    columns: dict[str, Column]
    counts: dict[str, Counter[Label]]
    blanks: set[str]

    @classmethod
    def of_zeros_and_ones(cls, source: Source, names: Sequence[str]) -> "Labels | None":
        """The usual binary labels, if statistics prove that. No error can follow, so they need not be counted."""
        columns, blanks = {name: source.raw(name) for name in names}, set()
        for name, column in columns.items():
            extent = (
                source.extent(column, *columns.values())
                if column.type.endswith(("INT", "INTEGER", "BOOLEAN"))
                else None
            )
            if extent is None or not {extent.lowest, extent.highest} <= {0, 1}:
                return None
            blanks |= {name} if extent.missing else set()
        return cls(source, columns, {name: Counter([0, 1]) for name in names}, blanks)

    @classmethod
    def count(cls, source: Source, names: Sequence[str]) -> "Labels":
        columns = {}
        for name in names:
            column = source.raw(name)
            plain_type = column.is_numeric or column.type == "BOOLEAN"
            columns[name] = column if plain_type else Column(column.text, "VARCHAR")
        counts: dict[str, Counter[Label]] = {name: Counter() for name in columns}
        blanks = set()
        most = limits.LIMITS["classes"][0] + len(MISSING_WORDS)
        keys = [column.sql for column in columns.values()]
        found = source.inspect("census", columns=keys, most=2 * most**2) if columns else []
        for *values, rows in found:
            for name, value in zip(columns, values, strict=True):
                if value is None:
                    blanks.add(name)
                else:
                    counts[name][plain(value)] += rows
        for name, column in columns.items():
            if len(counts[name]) > most:
                limits.enforce("classes", source.inspect("distinct_count", column=column.sql)[0][0])
        return cls(source, columns, counts, blanks)

    def stated(self, name: str, declared: Sequence[Label] = ()) -> Counter[Label]:
        """The labels of a column, less the words for a missing value that no one has declared a class."""
        return Counter(
            {label: rows for label, rows in self.counts[name].items() if label in declared or not _is_missing(label)}
        )

    def binary(self, positive: Label | None, negative_before: Label | None) -> list[Label]:
        """The negative and the positive label."""
        declared = [label for label in (positive, negative_before) if label is not None]
        found = sum((self.stated(name, declared) for name in self.columns), Counter[Label]())
        if isinstance(positive, str) and all(position_of(label, [positive]) is not None for label in found):
            # With no other label in sight, a word such as '-' or 'None' is the negative one and not a gap.
            for name, counts in self.counts.items():
                typed = not self.source.is_untyped(name)
                words = [label for label in counts if _meaning(label) in ("-", "none") or (typed and _meaning(label))]
                found |= Counter({label: counts[label] for label in words})
        others = Counter({label: rows for label, rows in found.items() if position_of(label, [positive or 0]) is None})
        meanings = {_meaning(label) for label in found}
        if positive is None:
            each_standard = all(
                {_meaning(label) for label in self.stated(name)} - {1} in (set(), {0}, {-1}) for name in self.columns
            )
            if each_standard:
                return [0, 1]
            if len(meanings) <= 2:
                raise InvalidDataError(
                    f"Found the labels {_counted(found)}, and cannot tell which is positive. Name it with pos_label."
                )
        elif len({_meaning(label) for label in others}) <= 1:
            return [next(iter(others), "" if negative_before is None else negative_before), positive]
        elif _meaning(positive) not in meanings:
            raise InvalidDataError(f"pos_label is {positive!r}, but the labels found are {_counted(found)}.")
        raise InvalidDataError(
            f"A binary problem has two labels, but {listing(self.columns)} hold {_counted(found)}. "
            "Correct the stray labels, or use problem_type='classification_multiclass'."
        )

    def all_classes(self, before: Sequence[Label]) -> list[Label]:
        """Every label here and in the reference."""
        found = [label for counts in self.counts.values() for label in counts]
        # Among numbers 'NA' is a gap; among words it may well be a class.
        worded = any(
            isinstance(label, str) and isinstance(_meaning(label), str) and not _is_missing(label) for label in found
        )
        classes = list(before)
        for label in dict.fromkeys(found):
            if _meaning(label) == "" or (_is_missing(label) and not worded) or position_of(label, before) is not None:
                continue
            label = label if worded or isinstance(label, float) else _meaning(label)
            if label not in classes:
                classes.append(label)
        limits.enforce("classes", len(classes))
        return sort_labels(classes)

    def require_known(self, classes: Sequence[Label]) -> None:
        for name in self.columns:
            strays = {label: rows for label, rows in self.stated(name).items() if position_of(label, classes) is None}
            if strays:
                raise InvalidDataError(
                    f"Column {name!r} has classes without a score column: {_counted(Counter(strays))}. "
                    f"y_pred_proba names {listing(classes)}; add them there, or correct the labels."
                )

    def is_complete(self, name: str) -> bool:
        """Every row is known to have a label."""
        return not self.source.portable and name not in self.blanks and self.stated(name) == self.counts[name]

    def class_number(self, name: str, classes: Sequence[Label], *, signed: bool = False, closed: bool = True) -> str:
        """SQL for the position of a row's label among the classes. With `signed`, -1 is the first class too.

        Unless the classes are `closed`, any word would be one more, even a word for a missing value.
        """
        column = self.columns[name]
        spellings = list(self.counts[name])
        if self.source.portable or not spellings:
            spellings += [*classes, *([-1] if signed else [])]
        numbers: dict[Label, int | None] = {}
        for label in spellings:
            number = 0 if signed and _meaning(label) == -1 else position_of(label, classes)
            spelled = str(label) if column.type == "VARCHAR" else label if isinstance(label, float) else _meaning(label)
            if column.type == "VARCHAR" or not isinstance(spelled, str):
                numbers[spelled] = None if _meaning(label) == "" else number
        value = f"CAST({column.sql} AS TINYINT)" if column.type == "BOOLEAN" else column.sql
        if column.type == "BOOLEAN":
            numbers = {int(label): number for label, number in numbers.items()}
        if not self.source.portable and column.type != "VARCHAR" and all(key == at for key, at in numbers.items()):
            return f"CAST({value} AS SMALLINT)"
        message = f"Column {name!r} has a label other than {listing(classes)}. Correct it, or fit and export again."
        meanings: dict[str, int | None] = {}
        if self.source.portable and column.type == "VARCHAR":  # It may meet other spellings where it runs.
            worded = not closed and any(isinstance(_meaning(label), str) for label in classes)
            meanings = dict.fromkeys([""] if worded else MISSING_WORDS)
            meanings |= {str(_meaning(label)): number for label, number in reversed(numbers.items())}
        return render("source/labels.class_number", value=value, numbers=numbers, meanings=meanings, message=message)
