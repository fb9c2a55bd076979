"""Late labels, which may not have come yet, or may match nothing."""

import datetime
from typing import Any

import pyarrow as pa

from apportion.database.session import Session
from apportion.monitors.config import Monitor
from apportion.recipe import Recipe
from apportion.source import spark
from apportion.source.columns import Source
from apportion.source.files import find_files
from apportion.source.kinds.choosing import is_there, needs_reader
from apportion.source.opening import Opener, is_table_name
from apportion.source.stretch import Stretch
from apportion.source.targets import count_matches

_FEWEST_LABELS = 20


def open_source(
    calculator: Recipe, data: Any, columns: list[str] | None, since: datetime.datetime | None = None
) -> Source:
    """None is all columns. With `since`, earlier rows may be left out."""
    session, options = Session(calculator.connection), calculator.spec.reading
    stretch = Stretch.of(calculator.spec.time, options, since, None)
    opener = Opener(session, options, columns or (), everything=columns is None, stretch=stretch)
    return Source(session, opener.open(data), options, {})


def arrived(monitor: Monitor) -> Any:
    """The sources of `targets` that hold anything yet."""
    if not monitor.targets or is_table_name(monitor.targets):
        return monitor.targets
    if needs_reader(monitor.targets):
        return monitor.targets if is_there(monitor.targets) else None
    patterns = monitor.targets if isinstance(monitor.targets, list) else [monitor.targets]
    return [pattern for pattern in patterns if is_there(pattern)] or None


def targets_of(monitor: Monitor, calculator: Recipe) -> Any:
    """Before the first labels, a table of none."""
    if not monitor.targets or not monitor.identifier_column_name:
        return monitor.targets
    columns = [monitor.identifier_column_name, *calculator.spec.labels]
    return arrived(monitor) or pa.schema(dict.fromkeys(columns, pa.int8())).empty_table()


def unmatched_labels(monitor: Monitor, calculator: Recipe, since: datetime.datetime | None) -> int:
    """How many the newest file has, if none is of a prediction. Older files would hide a change in the identifiers."""
    targets, key = arrived(monitor), str(monitor.identifier_column_name)
    if not targets:
        return 0
    options = [targets]
    if isinstance(targets, list):
        options.insert(0, max(find_files(targets)[1], key=lambda path: (path.stat().st_mtime_ns, path)))
    # A match among the recent rows spares reading the others. Spark's join takes all rows either way.
    recent = [(monitor.data, since)] if since and not spark.is_spark(monitor.data) else []
    places = recent + [(one, None) for one in (monitor.data, monitor.reference) if one]
    for labels in options:
        counts = [0, 0]
        for data, start in places:
            if spark.is_spark(data):  # Its identifiers may be too many for the driver.
                frame = spark.frame_of(data)
                late = calculator.labels_in_spark(frame, labels, key)
                if spark.any_match(frame, late, key):
                    return 0
                counts[0] = late.count()
                continue
            source = open_source(calculator, data, [key], start)
            if source.has(key):
                options_read = calculator.spec.reading
                table = Opener(source.session, options_read, [key]).open(labels)
                counts = count_matches(source, Source(source.session, table, options_read, {}), key)
                if counts[1]:
                    return 0
        if counts[0] >= _FEWEST_LABELS:
            break
    return counts[0]
