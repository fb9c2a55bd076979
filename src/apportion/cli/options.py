"""The options that several commands share."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


class Severity(StrEnum):
    critical = "critical"
    warning = "warning"


Text = str | None
ConfigFile = Annotated[Path, Argument(help="A monitor.toml.", metavar="CONFIG")]
MonitorName = Annotated[Text, Option("--monitor", help="Only this monitor.")]
FormatOption = Annotated[Format | None, Option("--format", help="By default a table, or what --output's ending says.")]
Output = Annotated[Path | None, Option("--output", "-o", help="Write to this file.")]
Force = Annotated[bool, Option("--force", help="Overwrite a file that apportion did not make, unless it is an input.")]
ShowColumns = Annotated[
    list[str] | None, Option(help="More columns to show of the worst rows, with commas, or `all`.", metavar="NAMES")
]
FailOnAlert = Annotated[bool, Option("--fail-on-alert", help="Exit with 3 if an analysis chunk alerts.")]
Predictions = Annotated[Text, Option(help="The column of predictions.")]
Scores = Annotated[
    list[str] | None,
    Option("--y-score", "--y-pred-proba", help="The column of scores, or CLASS=COLUMN for each class."),
]
ProblemType = Annotated[Text, Option(help="binary, multiclass or regression. By default the labels decide.")]
PositiveLabel = Annotated[Text, Option(help="The positive label, unless that is 1 or true.")]
Period = Annotated[Text, Option(help="One chunk a period: min, h, D, W, M, Q or Y.")]
SegmentBy = Annotated[list[str] | None, Option(help="A column to split each chunk by.")]
Now = Annotated[datetime | None, Option(metavar="TIME", help="Take it to be this time in UTC, to replay the past.")]
MemoryLimit = Annotated[Text, Option(help="DuckDB's memory limit, such as 2GB. Larger jobs spill to disk.")]
Threads = Annotated[int | None, Option(min=1, help="By default, all cores.")]
SpillFolder = Annotated[Path | None, Option(help="Where the private spill folder is made.")]
Encoding = Annotated[Text, Option(help="Of a text file that is not UTF-8, such as cp1252.")]
Delimiter = Annotated[Text, Option(help="Of a CSV file, if it is not , ; | or a tab.")]
DecimalSeparator = Annotated[Text, Option(help="A point or a comma, where 1,234 could be either.")]
TimestampFormat = Annotated[Text, Option(help="Such as '%d/%m/%Y', where 01/02/2024 could be either.")]
