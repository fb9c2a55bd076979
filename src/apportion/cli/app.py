"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import dataclasses
import io
import os
import re
import signal
import sys
import warnings
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from apportion.cli.options import (
    ConfigFile,
    DecimalSeparator,
    Delimiter,
    Encoding,
    FailOnAlert,
    Force,
    Format,
    FormatOption,
    MemoryLimit,
    MonitorName,
    Now,
    Output,
    Period,
    PositiveLabel,
    Predictions,
    ProblemType,
    Scores,
    SegmentBy,
    Severity,
    ShowColumns,
    SpillFolder,
    Text,
    Threads,
    TimestampFormat,
)
from apportion.errors import ApportionError, UndefinedMetricWarning, printable, require

if TYPE_CHECKING:
    from apportion.monitors.monitoring import Monitoring

ERROR, ALERT, INTERRUPTED = 1, 3, 130
_OPTION_NAMES = {"y_pred_proba": "y-score", "chunk_period": "period", "timestamp_column_name": "timestamp"} | {
    name: name.replace("_", "-")
    for name in (
        *("encoding", "delimiter", "decimal_separator", "timestamp_format", "y_pred", "pos_label", "problem_type"),
        *("decision_threshold", "segment_by", "chunk_size", "chunk_number"),
    )
}

app = typer.Typer(
    help="Monitor ML models inside DuckDB, and find the rows behind each number.",
    epilog="Start with: apportion demo\n\nExit codes: 0 done, 1 error, 2 wrong usage, 3 from --fail-on-alert.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _tell(message: str) -> None:
    typer.echo(printable(message, keep="\n"), err=True)


def _monitoring(
    config: Path, memory_limit: Text, threads: int | None, spill_folder: Path | None, **overrides: Any
) -> "Monitoring":
    from apportion.monitors.config import read_config
    from apportion.monitors.monitoring import Monitoring

    resources = {"memory_limit": memory_limit, "threads": threads, "spill_folder": spill_folder}
    given = {key: value for key, value in overrides.items() if value is not None}
    return Monitoring(dataclasses.replace(read_config(config), **given), resources, _tell)


def _shown(names: list[str] | None) -> list[str] | bool | None:
    return True if names == ["all"] else names and [name for one in names for name in one.split(",")]


def _file_format(format: Format | None, output: Path | None) -> Format | None:
    """None is a table on the terminal."""
    if output is None:
        return None if format is Format.table else format
    chosen = format or Format.__members__.get(output.suffix.lower()[1:])
    require(
        chosen not in (None, Format.table),
        "--output needs a file that ends in .csv, .json or .parquet, or such a --format.",
    )
    return chosen


def _require_replaceable(output: Path | None, inputs: list[Any], force: bool) -> None:
    from apportion.source.overwriting import is_exported_table, require_replaceable

    if output is not None:
        require_replaceable(output, inputs, None if force else is_exported_table, "Use --force")


@app.command(
    epilog="""\b
Examples:
  apportion metrics loans.parquet --y-true repaid --y-score score --period W
  apportion metrics 'sales/*.csv' --y-true sold --y-pred forecast --format csv"""
)
def metrics(
    files: Annotated[
        list[str], Argument(help="Files, folders or globs; a URL; a query; or - for a pipe.", metavar="FILE...")
    ],
    y_true: Annotated[str, Option(help="The column of true labels or values.")],
    y_pred: Predictions = None,
    y_score: Scores = None,
    metric: Annotated[
        list[str] | None, Option("--metric", "--metrics", help="A metric, or several with commas.")
    ] = None,
    problem_type: ProblemType = None,
    pos_label: PositiveLabel = None,
    decision_threshold: Annotated[float | None, Option(help="Predict positive from this score up.")] = None,
    period: Period = None,
    timestamp: Annotated[Text, Option(help="The time column, unless there is only one.")] = None,
    timezone: Annotated[str, Option(help="Where zoned times are cut into periods.")] = "UTC",
    chunk_size: Annotated[int | None, Option(help="Chunks of so many rows. By default the file is one chunk.")] = None,
    chunk_number: Annotated[int | None, Option(help="So many chunks.")] = None,
    segment_by: SegmentBy = None,
    sample_weight: Annotated[Text, Option(help="The column of weights.")] = None,
    reference: Annotated[Text, Option(help="Data from when the model did well, for thresholds and alerts.")] = None,
    format: FormatOption = None,
    output: Output = None,
    force: Force = False,
    fail_on_alert: FailOnAlert = False,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal_separator: DecimalSeparator = None,
    timestamp_format: TimestampFormat = None,
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill_folder: SpillFolder = None,
) -> None:
    """Realized performance of a file, with no set-up."""
    from apportion.cli import display
    from apportion.cli.quick import quick_calculator
    from apportion.database.progress import progress
    from apportion.database.session import connect
    from apportion.monitors.guards import require_inputs

    file_format = _file_format(format, output)
    _require_replaceable(output, [*files, reference], force)
    require(reference or not fail_on_alert, "--fail-on-alert needs --reference, which the thresholds come from.")
    reading = {
        "encoding": encoding,
        "delimiter": delimiter,
        "decimal_separator": decimal_separator,
        "timestamp_format": timestamp_format,
    }
    with progress("Calculating"):
        calculator = quick_calculator(
            files,
            connect(memory_limit, threads, spill_folder),
            reading | {"timezone": timezone},
            y_scores=y_score or [],
            metrics=metric or [],
            y_true=y_true,
            y_pred=y_pred,
            problem_type=problem_type,
            pos_label=pos_label,
            decision_threshold=decision_threshold,
            chunk_period=period,
            timestamp_column_name=timestamp,
            chunk_size=chunk_size,
            chunk_number=chunk_number,
            segment_by=segment_by,
            sample_weight=sample_weight,
        )
        result = (calculator.fit(reference) if reference else calculator).calculate(files)
    require_inputs(result, labels_too=True)
    if file_format:
        display.export(result.to_arrow(), file_format, output)
    else:
        display.print_chunks(result)
        if not (problem_type or y_score or pos_label):
            display.say(f"Read as {calculator.problem_type}; --problem-type says otherwise.", "dim")
    raise typer.Exit(ALERT if fail_on_alert and display.count_alerts({"": result}) else 0)


@app.command(
    epilog="""\b
Examples:
  apportion init predictions.parquet --reference reference.parquet
  apportion init 'days/*.parquet' --y-true repaid --targets 'labels/*.parquet'"""
)
def init(
    file: Annotated[str, Argument(help="The predictions: a file, a folder, a glob, a URL or a query.")],
    reference: Annotated[Text, Option(help="Data from when the model did well. By default, the first weeks.")] = None,
    targets: Annotated[Text, Option(help="Labels that arrive late, in files of their own.")] = None,
    y_true: Annotated[
        Text, Option(help="The column of true labels or values. Each column left out is guessed.")
    ] = None,
    y_pred: Predictions = None,
    y_score: Scores = None,
    problem_type: ProblemType = None,
    pos_label: PositiveLabel = None,
    identifier: Annotated[Text, Option("--identifier", "--id", help="The column that names each row.")] = None,
    timestamp: Annotated[Text, Option(help="The time column.")] = None,
    period: Period = None,
    timezone: Annotated[Text, Option(help="Where zoned times are cut into periods. By default UTC.")] = None,
    segment_by: SegmentBy = None,
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")] = Path("monitor.toml"),
    force: Annotated[bool, Option("--force", help="Overwrite it if it exists.")] = False,
    now: Now = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal_separator: DecimalSeparator = None,
    timestamp_format: TimestampFormat = None,
) -> None:
    """Draft a commented monitor.toml from the data, and say what was chosen and why."""
    from apportion.cli.quick import SHORT_NAMES, score_columns
    from apportion.database.output import replacing
    from apportion.monitors.choosing import Choices, choose_set_up
    from apportion.monitors.drafting import draft
    from apportion.source.naming import concealed

    require(force or not output.exists(), f"{output} exists. Name another file with --output, or use --force.")
    _require_replaceable(output, [file, reference, targets], force)
    reading = {"encoding": encoding, "delimiter": delimiter, "decimal_separator": decimal_separator}
    reading |= {"timestamp_format": timestamp_format, "timezone": timezone}
    choices = Choices(
        data=concealed(file),
        reference=concealed(reference),
        targets=concealed(targets),
        reading={key: value for key, value in reading.items() if value},
        y_true=y_true,
        y_pred=y_pred,
        scores=score_columns(y_score or []),
        problem=SHORT_NAMES.get(str(problem_type), problem_type),
        pos_label=pos_label,
        identifier=identifier,
        timestamp=timestamp,
        period=period,
        segments=segment_by or [],
    )
    choose_set_up(choices, now)
    with replacing(output) as written:
        written.write_text(draft(choices, output.parent), encoding="utf-8")
    for reason in choices.reasons:
        typer.echo(printable(reason))
    typer.echo(f"Wrote {output}. Next: apportion run {output}")


@app.command(epilog="Example: apportion run monitor.toml --since 2026-06-01 --fail-on-alert")
def run(
    config: ConfigFile,
    since: Annotated[
        datetime | None, Option(metavar="DATE", help="Recompute only the chunks from this date on.")
    ] = None,
    monitor: MonitorName = None,
    replace: Annotated[
        bool, Option("--replace", help="Replace stored chunks even where the data has fewer rows than they do.")
    ] = False,
    wait: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="How long to wait for a locked store. By default 60.")
    ] = None,
    fail_on_alert: Annotated[
        bool, Option("--fail-on-alert", help="Exit with 3 for a new or open incident that nobody has acknowledged.")
    ] = False,
    fail_on: Annotated[Severity | None, Option(help="The same, from this severity up.")] = None,
    format: Annotated[
        Format | None, Option("--format", help="json is the incidents; csv and parquet are this run's chunks.")
    ] = None,
    now: Now = None,
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill_folder: SpillFolder = None,
) -> None:
    """Run the monitors, store their results, and say which incidents are new, go on or have closed."""
    from apportion.cli import display, telling
    from apportion.monitors import nightly

    monitoring = _monitoring(config, memory_limit, threads, spill_folder, wait=wait)
    night = nightly.run(monitoring, since, monitor, replace=replace, as_of=now)
    monitoring.connection.close()
    file_format, aside = _file_format(format, None), [*night.notices, *display.kept_lines(night.kept)]
    if file_format is Format.json:
        telling.print_json(telling.night_record(night))
    elif file_format and night.results:
        display.export(display.stacked(night.results), file_format, None)
    elif not file_format:
        telling.print_night(night)
    for line in aside:
        (_tell if file_format else display.say)(line)
    for error in telling.merged(night.errors):
        _tell(f"Error: {error}")
    severities = (
        [Severity.critical] if fail_on is Severity.critical else list(Severity) * bool(fail_on or fail_on_alert)
    )
    failing = any(change.calls_for_action(severities) for change in night.changes)
    raise typer.Exit(ERROR if night.errors else ALERT if failing else 0)


def _config_and_ids(words: list[str] | None) -> tuple[Path, list[str]]:
    """In either order."""
    files = [word for word in words or () if word.lower().endswith(".toml") or os.path.isfile(word)]
    require(len(files) <= 1, f"Name one monitor.toml, not {' and '.join(files)}.")
    return Path(*files or ["monitor.toml"]), [word for word in words or () if word not in files]


@app.command(epilog="Examples: apportion incidents monitor.toml; apportion incidents monitor.toml I-3fa91c")
def incidents(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[CONFIG] [ID]", help="By default monitor.toml. With an id, that incident's findings."),
    ] = None,
    only_open: Annotated[bool, Option("--open", help="Leave out those that have closed.")] = False,
    format: FormatOption = None,
) -> None:
    """List the stored incidents, the most serious first, or show one."""
    from apportion.cli import telling
    from apportion.monitors.ledger import read_incidents

    config, names = _config_and_ids(words)
    monitoring = _monitoring(config, None, None, None)
    require(monitoring.store_path().exists(), f"Nothing is stored yet. First: apportion run {config}")
    with monitoring.read_store() as store:
        found = read_incidents(store, monitoring.config)
    telling.print_incidents(found, names, only_open, _file_format(format, None), config)


@app.command(epilog='Example: apportion ack I-3fa91c --note "The supplier is mending it"')
def ack(
    words: Annotated[list[str], Argument(metavar="[CONFIG] ID...", help="By default monitor.toml.")],
    note: Annotated[Text, Option("--note", "-m", help="What is known, or who is on it.")] = None,
) -> None:
    """Acknowledge an incident, so that it fails no run until it gets worse."""
    from apportion.monitors.ledger import acknowledge

    config, names = _config_and_ids(words)
    require(names, f"Name the incident by its id. `apportion incidents {config}` lists them.")
    monitoring = _monitoring(config, None, None, None)
    require(monitoring.store_path().exists(), f"Nothing is stored yet. First: apportion run {config}")
    for record in monitoring.change_store(lambda store: [acknowledge(store, name, note) for name in names]):
        typer.echo(printable(f"Acknowledged {record['incident']}: {record['summary']}"))


@app.command(epilog="Example: apportion sql monitor.toml --monitor performance > performance.sql")
def sql(
    config: ConfigFile,
    monitor: MonitorName = None,
    instances: Annotated[bool, Option("--instances", help="The instance table, in place of the chunk table.")] = False,
) -> None:
    """Print each monitor as one SELECT that needs no Python."""
    typer.echo(_monitoring(config, None, None, None).sql(monitor, instances))


@app.command(epilog="Example: apportion macros > macros.sql, and then in DuckDB: .read macros.sql")
def macros() -> None:
    """Print the SQL macros."""
    from apportion.database.templates import SQL_FOLDER

    typer.echo((SQL_FOLDER / "macros.sql").read_text(encoding="utf-8"), nl=False)


@app.command(epilog="Example: apportion explain monitor.toml --metric roc_auc --by region --by channel")
def explain(
    config: ConfigFile,
    metric: Annotated[
        Text, Option(help="A metric or a monitored column. By default, the one with most alerts.")
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(help="A column to slice by, or several with commas. By default explain_by, or all others."),
    ] = None,
    chunk: Annotated[
        list[str] | None, Option(help="A chunk's key or index, or several with commas. By default the alerting ones.")
    ] = None,
    segment: Annotated[list[str] | None, Option(help="Only this segment, as column=value. By default all.")] = None,
    monitor: MonitorName = None,
    rows: Annotated[int, Option(min=0, help="How many of the worst rows to print.")] = 10,
    show_columns: ShowColumns = None,
    format: FormatOption = None,
    output: Output = None,
    force: Force = False,
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill_folder: SpillFolder = None,
) -> None:
    """Find the slices and the rows behind an alert."""
    from apportion.cli.explaining import explain_alert

    monitoring = _monitoring(config, memory_limit, threads, spill_folder, show_columns=_shown(show_columns))
    settings, file_format = monitoring.config, _file_format(format, output)
    _require_replaceable(output, [config, *settings.sources], force)
    columns = [name for one in by or () for name in one.split(",")] or settings.explain_by
    chunk = [key for one in chunk or () for key in one.split(",")]
    results = monitoring.results(monitor)
    explain_alert(results, metric, columns, chunk, segment or [], rows, file_format, output, settings.show_columns)


@app.command(epilog="Example: apportion report monitor.toml --output report.html")
def report(
    config: ConfigFile,
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")] = Path("report.html"),
    show_columns: ShowColumns = None,
    memory_limit: MemoryLimit = None,
    threads: Threads = None,
    spill_folder: SpillFolder = None,
) -> None:
    """Write one HTML file: what alerted, why, and every metric."""
    from apportion.source.overwriting import is_report, require_replaceable

    monitoring = _monitoring(config, memory_limit, threads, spill_folder, show_columns=_shown(show_columns))
    settings = monitoring.config
    require(
        output.resolve() != settings.output.resolve(), f"{output} is where the results are stored. Name another file."
    )
    require_replaceable(output, [config, *settings.sources], is_report)
    monitoring.report(monitoring.results(), output)
    typer.echo(f"Wrote {output}")


@app.command(epilog="Example: apportion demo")
def demo(folder: Annotated[Path, Argument(help="Where its files go.")] = Path("apportion-demo")) -> None:
    """Make up a model that goes wrong, and find out where."""
    from apportion.cli import display, telling
    from apportion.cli.demo import write_demo
    from apportion.cli.explaining import explain_alert
    from apportion.monitors import nightly

    monitoring = _monitoring(write_demo(folder), None, None, None)
    display.say(f"A made-up loan model, week by week. Its data and monitor.toml are in {folder}.", "bold")
    night = nightly.run(monitoring)
    results = night.results
    telling.print_night(night)
    typer.echo()
    explain_alert(results, "roc_auc", monitoring.config.explain_by, None, [], 5, None, None)
    monitoring.report(results, folder / "report.html")
    typer.echo(f"\nOpen the report: {folder / 'report.html'}")


def _as_options(message: str) -> str:
    """Errors name Python's arguments; `metrics` and `init` have options for them."""
    if sys.argv[1:2] not in (["metrics"], ["init"]):
        return message

    def option(match: re.Match[str]) -> str:
        name, equals, value = match.groups()
        return (
            f"--{_OPTION_NAMES[name]}{' ' * bool(value)}"
            if name in _OPTION_NAMES and (equals or "_" in name)
            else match[0]
        )

    return re.sub(r"(?<![\w'/-])(\w+)(=(?=('?)))?", option, message)


def main() -> None:
    # A scheduler's SIGTERM then unwinds like Ctrl-C, and drafts and spill files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A terminal shows what it can; files and pipes get UTF-8.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UndefinedMetricWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="pyspark")  # Cron would mail them nightly.
        warnings.showwarning = lambda message, *_, **__: _tell(f"Warning: {str(message).split(' The note')[0]}")
        try:
            app()
        except (ApportionError, OSError) as error:
            _tell(f"Error: {_as_options(str(error))}")
            sys.exit(ERROR)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
