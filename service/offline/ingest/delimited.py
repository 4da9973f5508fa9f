"""Rows of delimited text and of workbooks: the header's location, and conversion to strict CSV."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

lazy from python_calamine import CalamineError, CalamineWorkbook

from service.domain.errors import UserError
from service.offline.ingest.tables import HeaderPredicate, ReadOptions

MAX_LINE_BYTES = 16_000_000
MAX_PREAMBLE_ROWS = 200
_DELIMITERS = ",;\t|"


class Header(NamedTuple):
    columns: list[str]
    data_start: int
    """The index of the first row below the header."""
    delimiter: str = ","


def find_header(
    rows_by_delimiter: dict[str, Iterable[list[str]]],
    is_header: HeaderPredicate,
    options: ReadOptions,
) -> Header:
    """Return the first row that satisfies `is_header`, or else the first of the widest rows."""
    widest = Header([], 0)
    for delimiter, rows in rows_by_delimiter.items():
        for index, row in enumerate(islice(rows, MAX_PREAMBLE_ROWS + 1), start=1):
            if not options.header and is_header(row):
                return Header(_deduplicate_names(row), index, delimiter)
            if len(row) > len(widest.columns):
                widest = Header(row, index, delimiter)
    if options.header:
        return Header(_deduplicate_names(options.header), 0, widest.delimiter)
    return widest._replace(columns=_deduplicate_names(widest.columns))


class TextFile(NamedTuple):
    name: str
    open_bytes: Callable[[], IO[bytes]]
    encoding: str

    @classmethod
    def from_bytes(
        cls, name: str, open_bytes: Callable[[], IO[bytes]], encoding: str | None
    ) -> TextFile:
        """Use `encoding`, or else UTF-16 if the file has its byte order mark, or else UTF-8."""
        with open_bytes() as file:
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        return cls(name, open_bytes, encoding or ("utf-16" if is_utf16 else "utf-8-sig"))

    def find_header(self, is_header: HeaderPredicate, options: ReadOptions) -> Header:
        rows = {delimiter: self.read_rows(delimiter, is_strict=False) for delimiter in _DELIMITERS}
        return find_header(dict(rows), is_header, options)

    def read_rows(self, delimiter: str, *, is_strict: bool = True) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        try:
            with io.TextIOWrapper(self.open_bytes(), self.encoding, newline="") as file:
                reader = csv.reader(file, delimiter=delimiter, strict=is_strict)
                line_number = 1
                for row in reader:
                    if row and "\0" in row[0]:
                        raise UnicodeError("it contains NUL characters")
                    yield row
                    line_number = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{self.name}, line {line_number}: invalid quotes: {error}") from None
        except (UnicodeError, LookupError) as error:
            raise UserError(
                f"{self.name} is not {self.encoding.removesuffix('-sig').upper()} text ({error}). "
                "Pass --encoding, such as cp1252 or utf-16-le, or --format if it is not text"
            ) from None


def read_worksheet(path: Path, is_header: HeaderPredicate, options: ReadOptions) -> list[list[str]]:
    """Return the rows of `options.sheet`, or of the only sheet that has a valid header."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheets = {
                name: [
                    [_format_cell(cell) for cell in row]
                    for row in workbook.get_sheet_by_name(name, load_merged_cells=False).iter_rows()
                ]
                for name in ([options.sheet] if options.sheet else workbook.sheet_names)
            }
    except CalamineError as error:
        raise UserError(
            f"cannot read {path.name} as a workbook: {error}. If it is an archive, extract it"
        ) from None
    names = [name for name, rows in sheets.items() if any(map(is_header, rows[:MAX_PREAMBLE_ROWS]))]
    if len(names) > 1:
        raise UserError(f"{path.name} has a table on each of the sheets {names}: pass --sheet")
    return sheets[names[0]] if names else max(sheets.values(), key=len, default=[])


def write_strict_csv(name: str, rows: Iterable[list[str]], header: Header, path: Path) -> None:
    """Write the data rows as UTF-8 with one line ending. Raise `UserError` for a ragged row."""
    column_count = len(header.columns)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for row_number, row in enumerate(islice(rows, header.data_start, None), start=1):
            if len(row) == column_count:
                writer.writerow(row)
            elif len(row) == 1 and row[0].strip():  # a footer; validation decides on it
                writer.writerow(row + [""] * (column_count - 1))
            elif "".join(row).strip():
                raise UserError(
                    f"{name}, line {header.data_start + row_number}: got {len(row)} values, "
                    f"expected the header's {column_count}: {header.delimiter.join(row)[:80]!r}"
                )


def _format_cell(cell: object) -> str:
    """A workbook stores every number as a float, including an ad id."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _deduplicate_names(names: Iterable[str]) -> list[str]:
    """Name an empty column by its index, and the second column of a name NAME_1."""
    counts: Counter[str] = Counter()
    unique_names = []
    for index, raw_name in enumerate(names):
        name = raw_name.strip() or f"column{index}"
        count = counts[name.casefold()]
        unique_names.append(f"{name}_{count}" if count else name)
        counts[name.casefold()] += 1
    return unique_names
