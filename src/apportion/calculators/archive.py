"""A saved calculator is a zip of JSON, Parquet and NumPy data; docs/saving.md has the format."""

import dataclasses
import io
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from apportion.baseline.learning import Fitted, upgraded_baseline
from apportion.baseline.thresholds import ConstantThreshold, StandardDeviationThreshold
from apportion.calculators.chunkers import CountBasedChunker, DefaultChunker, PeriodBasedChunker, SizeBasedChunker
from apportion.database.output import replacing
from apportion.errors import StorageError
from apportion.metrics.custom import Metric
from apportion.models.projection import Imputer

FORMAT_VERSION = 2
_MANIFEST = "manifest.json"
_PARTS = {
    part.__name__: part
    for part in (
        *(ConstantThreshold, StandardDeviationThreshold, Metric, Imputer),
        *(CountBasedChunker, DefaultChunker, PeriodBasedChunker, SizeBasedChunker),
    )
}
_FUNCTIONS = {function.__name__: function for function in (np.nanmean, np.nanmedian, np.mean, np.median)}


class _NotData(Exception):
    """A value that only its owner can supply."""


def _encode(value: Any, files: dict[str, bytes]) -> Any:
    """JSON in which every object is a tag for something that JSON lacks."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | range):
        return [_encode(item, files) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), files)}
    if isinstance(value, Mapping):
        return {"mapping": [[_encode(key, files), _encode(item, files)] for key, item in value.items()]}
    if isinstance(value, pa.Table | np.ndarray):
        import pyarrow.parquet as pq

        buffer, is_table = io.BytesIO(), isinstance(value, pa.Table)
        if is_table:
            pq.write_table(value, buffer)
        elif value.dtype.hasobject:
            return _encode(value.tolist(), files)
        else:
            np.save(buffer, value, allow_pickle=False)
        files[name := f"{len(files)}.{'parquet' if is_table else 'npy'}"] = buffer.getvalue()
        return {"file": name}
    if type(value) in _PARTS.values():
        fields = (
            ["timestamp_column_name"] if type(value) is DefaultChunker else [f.name for f in dataclasses.fields(value)]
        )
        return {
            "part": type(value).__name__,
            "options": {name: _encode(getattr(value, name), files) for name in fields},
        }
    if any(value is function for function in _FUNCTIONS.values()):
        return {"function": value.__name__}
    raise _NotData


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    if "tuple" in value:
        return tuple(_decode(value["tuple"], archive))
    if "mapping" in value:
        return dict(_decode(value["mapping"], archive))
    if "part" in value:
        return _PARTS[value["part"]](**{name: _decode(item, archive) for name, item in value["options"].items()})
    if "function" in value:
        return _FUNCTIONS[value["function"]]
    import pyarrow.parquet as pq

    buffer = io.BytesIO(archive.read(value["file"]))
    return pq.ParquetFile(buffer).read() if value["file"].endswith(".parquet") else np.load(buffer, allow_pickle=False)


def write(path: str | os.PathLike[str], kind: str, given: Mapping[str, Any], fitted: Fitted | None) -> None:
    files: dict[str, bytes] = {}
    options, supplied = {}, []
    for option, value in given.items():
        if option != "connection":
            try:
                options[option] = _encode(value, files)
            except _NotData:
                supplied.append(option)
    state = None
    if fitted:
        model = {name: value for name, value in fitted.model.items() if not name.startswith("_")}
        state = _encode(vars(fitted) | {"model": model}, files)
    manifest = {
        "format": "apportion",
        "version": FORMAT_VERSION,
        "calculator": kind,
        "options": options,
        "supplied": supplied,
        "fitted": state,
    }
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in {_MANIFEST: json.dumps(manifest).encode(), **files}.items():
            archive.writestr(name, content)


def read(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any], list[str], Fitted | None]:
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["version"] > FORMAT_VERSION:
            raise StorageError(
                f"{path} has format version {manifest['version']}, and this apportion reads up to {FORMAT_VERSION}. "
                "Upgrade apportion."
            )
        options = {name: _decode(value, archive) for name, value in manifest["options"].items()}
        fitted = manifest["fitted"] and Fitted(**_decode(manifest["fitted"], archive))
        if fitted and manifest["version"] == 1:
            fitted = dataclasses.replace(fitted, baseline=upgraded_baseline(fitted.baseline, fitted.reference))
        return manifest["calculator"], options, manifest["supplied"], fitted
