"""What NannyML's scripts ask of a result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from apportion.errors import choose
from apportion.tables.outcome import Outcome
from apportion.tables.wide import stems


class MetricName(str):
    """Scripts use a result's metric as a name, and also ask it for one."""

    name = display_name = column_name = property(str)


@dataclass(frozen=True)
class Key:
    """A component's columns in `to_df()` are under `properties`."""

    properties: tuple[str, ...]

    @property
    def display_names(self) -> tuple[str, ...]:
        return self.properties


def _of_chunks(field: str) -> Any:
    def series(result: "NannyMLResult") -> Any:
        frame = result.data
        return frame[("chunk",) * (frame.columns.nlevels - 1) + (field,)]

    return property(series)


def _of_key(field: str) -> Callable[["NannyMLResult", Key], Any]:
    def series(result: "NannyMLResult", key: Key) -> Any:
        choose("key", key, result.keys())
        return result.data.get((*key.properties, field))

    return series


class NannyMLResult(Outcome):
    def to_df(self, multilevel: bool = True) -> Any:
        raise NotImplementedError

    @property
    def data(self) -> Any:
        return self.to_df()

    @property
    def empty(self) -> bool:
        return not self.table.num_rows

    @property
    def timestamp_column_name(self) -> str | None:
        return self.calculator.spec.time

    @property
    def metrics(self) -> list[MetricName]:
        return [MetricName(name) for name in dict.fromkeys(one.definition.name for one in self.components)]

    methods = metrics

    @property
    def column_names(self) -> list[str]:
        """The columns that are measured, one by one or together."""
        apart = list(dict.fromkeys(one.column for one in self.components if one.column))
        return apart or list(self.calculator.feature_columns)

    @property
    def continuous_column_names(self) -> list[str]:
        return self._kept(self.calculator.continuous_column_names)

    @property
    def categorical_column_names(self) -> list[str]:
        return self._kept(self.calculator.categorical_column_names)

    def _kept(self, columns: list[str]) -> list[str]:
        return list(filter(set(self.column_names).__contains__, columns))

    def _methods_of(self, columns: list[str]) -> list[str]:
        return list(dict.fromkeys(one.metric for one in self.components if one.column in columns))

    @property
    def continuous_method_names(self) -> list[str]:
        return self._methods_of(self.continuous_column_names)

    @property
    def categorical_method_names(self) -> list[str]:
        return self._methods_of(self.categorical_column_names)

    def keys(self) -> list[Key]:
        return [Key(stem) for stem in stems(self.components)]

    values = _of_key("value")
    alerts = _of_key("alert")
    sampling_error = _of_key("sampling_error")
    upper_thresholds = _of_key("upper_threshold")
    lower_thresholds = _of_key("lower_threshold")
    upper_confidence_bounds = _of_key("upper_confidence_boundary")
    lower_confidence_bounds = _of_key("lower_confidence_boundary")

    chunk_keys = _of_chunks("key")
    chunk_indices = _of_chunks("chunk_index")
    chunk_periods = _of_chunks("period")
    chunk_start_indices = _of_chunks("start_index")
    chunk_end_indices = _of_chunks("end_index")
    chunk_start_dates = _of_chunks("start_date")
    chunk_end_dates = _of_chunks("end_date")
