"""Reads monitor.toml."""

import dataclasses
import datetime
import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from apportion.arguments import as_names
from apportion.baseline.thresholds import ConstantThreshold, StandardDeviationThreshold, Threshold
from apportion.calculators.base import Calculator
from apportion.calculators.chunkers import CountBasedChunker, SizeBasedChunker
from apportion.calculators.loading import CALCULATORS, calculator_named
from apportion.database.session import Connection
from apportion.errors import ApportionError, InvalidArgumentsError, choose, require
from apportion.incidents.incidents import FALSE_ALARMS, require_rate
from apportion.incidents.muting import Mute, moment, mutes_of
from apportion.metrics.custom import Metric
from apportion.source.kinds.choosing import only_source, split
from apportion.source.naming import Named, is_query, is_url
from apportion.source.opening import is_table_name

_FILE_KEYS = (
    "monitors",
    "output",
    "state",
    "database",
    "explain_by",
    "show_columns",
    "wait",
    "false_alarms",
    "fresh_within",
    "mute",
    "notify",
    "title",
    "memory_limit",
    "threads",
    "spill_folder",
)
_SOURCES = ("data", "reference", "targets")
_CALL_KEYS = (*_SOURCES, "identifier_column_name", "include_instance_metrics", "incomplete")
_PYTHON_ONLY = ("connection", "chunker", "model", "calibrator")


def _options_of(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name not in _PYTHON_ONLY]


def _build(kind: type, table: Any, what: str) -> Any:
    require(isinstance(table, Mapping), f"{what} must be a table, such as {{ {_options_of(kind)[0]} = ... }}.")
    for key in table:
        choose(f"key of {what}", key, _options_of(kind))
    return kind(**table)


def _threshold(table: Any) -> Threshold:
    """A multiplier of `false` is no threshold on that side; TOML has no null."""
    if isinstance(table, Mapping) and any(key.startswith("std_") for key in table):
        return _build(
            StandardDeviationThreshold, {k: None if v is False else v for k, v in table.items()}, "a threshold"
        )
    return _build(ConstantThreshold, table, "a threshold")


def _converted(options: dict[str, Any]) -> dict[str, Any]:
    """TOML's tables as the objects that they stand for."""
    options = dict(options)
    if "threshold" in options:
        options["threshold"] = _threshold(options["threshold"])
    if isinstance(options.get("thresholds"), Mapping):
        options["thresholds"] = {name: _threshold(table) for name, table in options["thresholds"].items()}
    if isinstance(options.get("metrics"), list):
        options["metrics"] = [
            one if isinstance(one, str) else _build(Metric, one, "a metric") for one in options["metrics"]
        ]
    if isinstance(options.get("y_pred_proba"), Mapping):
        options["y_pred_proba"] = class_columns(options["y_pred_proba"])
    if incomplete := options.pop("incomplete", None):
        require(
            "chunk_size" in options or "chunk_number" in options, "incomplete goes with chunk_size or chunk_number."
        )
        key, kind = ("chunk_size", SizeBasedChunker) if "chunk_size" in options else ("chunk_number", CountBasedChunker)
        options["chunker"] = kind(options.pop(key), incomplete)
    return options


def class_columns(columns: Mapping[str, str]) -> dict[Any, str]:
    """Keys are always text here, and classes that are numbers must sort as numbers."""
    numbered = all(re.fullmatch(r"-?(0|[1-9]\d*)", label) for label in columns)
    return {int(label) if numbered else label: name for label, name in columns.items()}


@dataclass(frozen=True)
class Monitor:
    name: str
    kind: type[Calculator]
    options: dict[str, Any]
    data: Any
    reference: Any = None
    targets: Any = None
    identifier_column_name: str | None = None
    include_instance_metrics: Any = False
    reference_dates: tuple[datetime.datetime | None, datetime.datetime] | None = None
    """In place of `reference`: the stretch of `data` that is the reference. The analysis is what follows it."""

    @property
    def sources(self) -> list[str]:
        given = (getattr(self, key) or [] for key in _SOURCES)
        return [name for names in given for name in ([names] if isinstance(names, str) else names)]

    @property
    def settings(self) -> str:
        """All that the stored results depend on, but for the data."""
        call = {
            key: value
            for key in ("identifier_column_name", "include_instance_metrics")
            if (value := getattr(self, key))
        }
        return json.dumps(self.options | call, sort_keys=True, default=str)

    def calculator(self, connection: Connection | None) -> Calculator:
        try:
            return self.kind(**_converted(self.options), connection=connection)
        except (ApportionError, TypeError, AttributeError) as error:
            # TOML can put any type anywhere, and a required key can be absent.
            message = re.sub(r"^.*__init__\(\) missing.*?: ", "It needs the keys ", str(error))
            raise InvalidArgumentsError(f"In [monitors.{self.name}]: {message}") from None


@dataclass(frozen=True)
class Config:
    path: Path
    monitors: list[Monitor]
    output: Path
    """For a remote store, only the name that its local lock and waiting results go by."""
    remote_output: Named | None
    state: Path
    database: Path | None
    explain_by: list[str] | None
    show_columns: list[str] | bool
    title: str
    wait: float
    resources: dict[str, Any]
    false_alarms: float
    fresh_within: datetime.timedelta | None
    mutes: Sequence[Mute]
    notify: list[str] = dataclasses.field(repr=False)
    bare_names: list[str]
    """Sources that could be tables as well as folders."""

    @property
    def sources(self) -> list[str]:
        """Every path, glob and table that a monitor reads."""
        return list(dict.fromkeys(name for monitor in self.monitors for name in monitor.sources))

    def chosen(self, name: str | None) -> list[Monitor]:
        if name is not None:
            choose("monitor", name, [monitor.name for monitor in self.monitors])
        return [monitor for monitor in self.monitors if name in (None, monitor.name)]


def _located(source: Any, folder: Path, has_database: bool) -> Any:
    """Paths are relative to the file, so that it works from a scheduler too."""
    if isinstance(source, list):
        return only_source([_located(one, folder, False) for one in source])
    require(isinstance(source, str), f"{source!r} is not a path or a table's name.")
    named, (place, part) = Named(source, folder), split(source)
    if named.has_secrets or is_url(source) or is_query(source, folder) or place == "-":
        return named
    if has_database and is_table_name(source) and not (folder / source).exists():
        return source
    return str(folder / Path(place).expanduser()) + f"#{part}" * bool(part)


def _dates(table: Mapping[str, Any]) -> tuple[datetime.datetime | None, datetime.datetime]:
    for key in table:
        choose("key of reference", key, ("from", "to"))
    start, end = moment(table.get("from"), "reference's from"), moment(table.get("to"), "reference's to", is_end=True)
    if end is None or (start and start >= end):
        raise InvalidArgumentsError("reference needs a `to` that is not before its `from`: { from = DATE, to = DATE }.")
    return start, end


def _duration(text: object) -> datetime.timedelta | None:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *(min|minutes?|h|hours?|d|days?|w|weeks?)", str(text).strip().lower())
    require(
        text is None or (found and float(found[1])),
        f'fresh_within must be a length of time such as "36 hours" or "2 days", not {text!r}.',
    )
    units = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
    return datetime.timedelta(**{units[found[2][0]]: float(found[1])}) if found else None


def _mutes(given: Any, monitors: list[Monitor]) -> Sequence[Mute]:
    """A misspelt name would mute nothing."""
    mutes, calculators = mutes_of(given), [monitor.calculator(None) for monitor in monitors] if given else []
    for mute in mutes:
        for kind, names, known in (
            ("monitor", mute.names.get("monitor", ()), [monitor.name for monitor in monitors]),
            ("column", mute.names.get("column", ()), [name for one in calculators for name in one.spec.inputs]),
            ("segment column", mute.segment, [name for one in calculators for name in one.spec.segments]),
        ):
            for name in names:
                choose(f"{kind} in a mute", name, known)
    return mutes


def _monitor(name: str, own: Any, shared: Mapping[str, Any], folder: Path, has_database: bool) -> Monitor:
    require(
        re.fullmatch(r"\w[\w-]*", name), f"The monitor's name {name!r} names its tables: use letters, digits, _ and -."
    )
    require(
        isinstance(own, Mapping) and "calculator" in own, f'[monitors.{name}] needs a key such as calculator = "CBPE".'
    )
    kind = calculator_named(own["calculator"])
    known = [*_options_of(kind), *_CALL_KEYS]
    for key in own:
        choose(f"key in [monitors.{name}]", key, ["calculator", *known])
    chunking = ("chunk_size", "chunk_number", "chunk_period")
    inherited = {
        key: value
        for key, value in shared.items()
        if key in known and not (key in chunking and set(own) & set(chunking))
    }
    if kind.why_no_contributions:
        inherited.pop("include_instance_metrics", None)
    if "y_true" not in known:
        inherited.pop("targets", None)
    options = inherited | {key: value for key, value in own.items() if key != "calculator"}
    require("data" in options, f'[monitors.{name}] has no data. Name the files or the table with data = "...".')
    call = {key: options.pop(key) for key in _CALL_KEYS if key in options and key != "incomplete"}
    if isinstance(call.get("reference"), Mapping):
        call["reference_dates"] = _dates(call.pop("reference"))
        require(
            options.get("timestamp_column_name"),
            f"[monitors.{name}] needs timestamp_column_name to find its reference.",
        )
    call |= {key: _located(call[key], folder, has_database) for key in _SOURCES if key in call}
    monitor = Monitor(name, kind, options, **call)
    require(
        monitor.identifier_column_name or not monitor.include_instance_metrics,
        f"[monitors.{name}] stores contributions, which need identifier_column_name to lead back to their rows.",
    )
    require(
        monitor.reference or monitor.reference_dates or not kind.needs_reference,
        f'[monitors.{name}] needs reference = "...".',
    )
    monitor.calculator(None)
    return monitor


def read_config(path: Path) -> Config:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InvalidArgumentsError(
            f"Cannot read {path}: {error.strerror}. `apportion init FILE` drafts one."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InvalidArgumentsError(f"{path} is not valid TOML in UTF-8: {error}") from None
    for key in table:
        choose(
            f"key in {path.name}",
            key,
            [*_FILE_KEYS, *_CALL_KEYS, *(o for kind in CALCULATORS.values() for o in _options_of(kind))],
        )
    for key in ("output", "state", "database", "title", "spill_folder"):
        require(isinstance(table.get(key, ""), str), f"{key} in {path.name} must be text in quotes.")
        require(
            key in ("title", "output") or not is_url(table.get(key, "")), f"{key} in {path.name} must be a local path."
        )
    declared = table.get("monitors")
    require(
        isinstance(declared, Mapping) and declared,
        f"{path} has no monitors. Add a section such as [monitors.performance].",
    )
    require(
        len({name.lower() for name in table["monitors"]}) == len(table["monitors"]),
        "Two monitors' names differ only in case.",
    )
    folder = path.absolute().parent
    monitors = [_monitor(name, own, table, folder, "database" in table) for name, own in table["monitors"].items()]
    for key in table.keys() - {*_FILE_KEYS, *_CALL_KEYS}:
        require(
            any(key in _options_of(monitor.kind) for monitor in monitors),
            f"No monitor in {path.name} takes {key}. Remove it.",
        )
    paths = {
        key: folder / Path(table[key]).expanduser()
        for key in ("output", "state", "database", "spill_folder")
        if key in table
    }
    paths.setdefault("state", folder / f"{path.stem}-state")
    if remote := Named(table["output"]) if is_url(table.get("output", "")) else None:
        require(
            re.fullmatch(r"s3://[^@]+\.duckdb", remote),
            f"output in {path.name} must be a local path, or a DuckDB file on S3: s3://bucket/results.duckdb.",
        )
        paths["output"] = paths["state"] / quote(remote.removeprefix("s3://"), safe="")
    wait, shown = table.get("wait", 60), table.get("show_columns")
    require(type(wait) in (int, float) and wait >= 0, f"wait in {path.name} must be a number of seconds.")
    require_rate(false_alarms := table.get("false_alarms", FALSE_ALARMS))
    notify = [table["notify"]] if isinstance(table.get("notify"), str) else table.get("notify", [])
    require(
        isinstance(notify, list) and all(isinstance(address, str) for address in notify),
        'notify must be a list of addresses in quotes, such as ["${SLACK_ADDRESS}"].',
    )
    require(
        "fresh_within" not in table or any("timestamp_column_name" in monitor.options for monitor in monitors),
        "fresh_within needs timestamp_column_name.",
    )
    return Config(
        path,
        monitors,
        output=paths.get("output", folder / f"{path.stem}-results.duckdb"),
        remote_output=remote,
        state=paths["state"],
        database=paths.get("database"),
        explain_by=as_names(table.get("explain_by"), "explain_by") or None,
        show_columns=shown if isinstance(shown, bool) else as_names(shown, "show_columns"),
        wait=wait,
        false_alarms=false_alarms,
        fresh_within=_duration(table.get("fresh_within")),
        mutes=_mutes(table.get("mute"), monitors),
        notify=notify,
        title=table.get("title", path.resolve().parent.name if path.stem == "monitor" else path.stem),
        resources={
            "memory_limit": table.get("memory_limit"),
            "threads": table.get("threads"),
            "spill_folder": paths.get("spill_folder"),
        },
        bare_names=[
            own[key] for own in (table, *table["monitors"].values()) for key in _SOURCES if is_table_name(own.get(key))
        ],
    )
