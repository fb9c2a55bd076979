"""A sheet of a workbook: `book.xlsx#Sheet`. It is read as its CSV file would be, so that a row of totals is refused."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa

from apportion.errors import choose, library, listing, require
from apportion.source.kinds.base import Staged
from apportion.source.options import ReadOptions
from apportion.source.stretch import Stretch
from apportion.source.table import find_column

_TITLE_ROWS = 30


class Excel(Staged):
    remedy = "Save it again as a workbook, with no password."

    def connect(self) -> None:
        self.books = self.address.local_files()

    def options(self, given: ReadOptions) -> ReadOptions:
        return dataclasses.replace(given, encoding=None, delimiter=",")

    def stage(self, wanted: Collection[str] | None, stretch: Stretch, options: ReadOptions) -> Any:
        import pyarrow.compute as pc
        import pyarrow.csv

        paths = []
        for at, book in enumerate(self.books):
            sheet = self._sheet(book, wanted or ())
            if options.decimal_separator == ",":
                columns = [
                    pc.replace_substring(one.cast(pa.string()), ".", ",") if pa.types.is_floating(one.type) else one
                    for one in sheet.columns
                ]
                sheet = pa.record_batch(columns, names=sheet.schema.names)
            path = self.scratch(Path(str(at), *(part for part in book.parent.parts if "=" in part), f"{book.stem}.csv"))
            pyarrow.csv.write_csv(sheet, path)
            self.origins[str(path)] = str(book)
            paths.append(path)
        return paths

    def _sheet(self, path: Path, wanted: Collection[str]) -> pa.RecordBatch:
        book = library("fastexcel", "excel").read_excel(path)
        names = book.sheet_names
        require(
            self.address.part or len(names) == 1,
            f"{path} has the sheets {listing(names)}. Name one, as in {path.name}#{names[0]}.",
        )
        choose("sheet", name := self.address.part or names[0], names)
        top = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=_TITLE_ROWS, dtypes="string").to_arrow()
        rows = [[cell for cell in row.values() if cell] for row in top.to_pylist()]
        require(any(rows), f"The sheet {name!r} of {path} is empty. Name another.")
        # A title may stand above the header, which is the first row with the most of our columns, or of any.
        header = max(rows, key=lambda row: (sum(bool(find_column(one, row)) for one in wanted), len(row)))
        return book.load_sheet(name, header_row=rows.index(header), schema_sample_rows=None).to_arrow()
