"""What the commands refuse: to write where they read, and to call an empty result a success."""

import os

import pyarrow.compute as pc

from apportion.errors import InvalidDataError, listing, require
from apportion.monitors.config import Config
from apportion.monitors.store.forms import is_database
from apportion.results.result import Result
from apportion.source.overwriting import would_be_read


def require_apart(config: Config) -> None:
    """Results that land among the data would be read as data the next night."""
    output = config.output
    require(
        is_database(output) or not output.is_file(),
        f"output names the file {output}. Name a .duckdb file, or a folder for Parquet.",
    )
    written = [output] if is_database(output) else [output / f"{one.name}_chunks.parquet" for one in config.monitors]
    for path in written:
        # A folder's readers pass over a database file, though a glob may not.
        sources = [one for one in config.sources if not (is_database(path) and os.path.isdir(one))]
        require(
            not would_be_read(path, sources),
            f"output is {output}, where the results would be read as data. Name a place apart from the sources.",
        )


def require_inputs(result: Result, *, labels_too: bool) -> None:
    """A model's output that no row has is a broken source. Labels may only be late, unless they are needed now."""
    calculator, table = result.calculator, result.filter(period="analysis").table
    if not calculator.spec.labels:
        return
    used = table.group_by("metric", use_threads=False).aggregate([("rows_used", "sum")])
    empty = used.filter(pc.equal(used["rows_used_sum"], 0))["metric"].to_pylist()
    labelled = calculator.is_estimator or pc.min(table["targets_missing_rate"]).as_py() < 1
    if empty and (labelled or labels_too):
        labels = calculator.spec.labels
        suspects = [name for name in calculator.spec.inputs if name not in labels] if labelled else labels
        raise InvalidDataError(
            f"No row has the inputs of {listing(empty)}. Check the values of {listing(suspects)}, or name others."
        )
