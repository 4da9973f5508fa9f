"""Multi-row statements, using the fastest method of each SQL dialect."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import batched, chain, islice
from typing import Any

import msgspec
from sqlalchemy import Connection, Dialect, Table

from service.domain.errors import StoreUnavailableError

_SQLITE_BATCH_SIZES = (64, 16, 4, 1)
_json_encoder = msgspec.json.Encoder()

type ColumnValues = Mapping[str, Sequence[Any]]
"""Equally long sequences by column name. An omitted column is null."""


def insert_rows(
    connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]], on_conflict: str = ""
) -> None:
    """Insert `rows`, each with all columns in order. `on_conflict` follows DO UPDATE SET."""
    if rows:
        columns = dict(zip(table.c.keys(), zip(*rows, strict=True), strict=True))
        insert_columns(connection, table, columns, on_conflict)


def insert_columns(
    connection: Connection, table: Table, columns: ColumnValues, on_conflict: str = ""
) -> None:
    """Like `insert_rows`. After an error, the caller must roll back the transaction."""
    names, rows = tuple(columns), zip(*columns.values(), strict=True)
    if connection.dialect.name == "sqlite":
        # sqlite3 releases the GIL for every statement, so each statement inserts many rows.
        # There are few batch sizes, so that all statements stay in the prepared statement cache.
        values = list(chain.from_iterable(rows))
        with closing(connection.connection.cursor()) as cursor:
            for size in _SQLITE_BATCH_SIZES:
                batch_length = size * len(names)
                if end := len(values) - len(values) % batch_length:
                    statement = _build_insert(connection.dialect, table, names, on_conflict, size)
                    batches: Any = batched(islice(values, end), batch_length, strict=True)
                    cursor.executemany(statement, batches)
                    del values[:end]
    elif on_conflict:
        statement = _build_insert(connection.dialect, table, names, on_conflict)
        connection.exec_driver_sql(statement, (encode_json(list(rows)),))
    else:
        _copy_rows(connection, table, names, rows)


def build_overwrite_clause(*columns: str) -> str:
    """Return an `on_conflict` clause that overwrites `columns` with the inserted values."""
    return ", ".join(f"{column} = excluded.{column}" for column in columns)


def select_by_ids(connection: Connection, table: Table, ids: Iterable[int]) -> Sequence[Any]:
    """Return the rows whose `id` is in `ids`, without SQLAlchemy's type conversion."""
    return select_by_keys(connection, f"SELECT * FROM {table.name} WHERE id", ids)


def select_by_keys(connection: Connection, statement: str, keys: Iterable[int]) -> Sequence[Any]:
    """Run `statement`, which ends with a column name, for the rows that have one of `keys`."""
    parameters = (encode_json(list(keys)),)
    if connection.dialect.name == "sqlite":
        # Without Redis this runs for every commit, and SQLAlchemy would cost more than the query.
        with closing(connection.connection.cursor()) as cursor:
            cursor.execute(f"{statement} IN (SELECT value FROM json_each(?))", parameters)
            return cursor.fetchall()
    predicate = "= ANY(ARRAY(SELECT json_array_elements_text(%s::json)::bigint))"
    return connection.exec_driver_sql(f"{statement} {predicate}", parameters).all()


def encode_json(value: object) -> str:
    return _json_encoder.encode(value).decode()


def encode_json_column(values: Sequence[object]) -> list[str | None]:
    """Encode each of `values` as JSON, but keep None."""
    if values.count(()) == len(values):
        return ["[]"] * len(values)
    texts = _json_encoder.encode_lines(values).decode().split("\n")[:-1]
    return [None if text == "null" else text for text in texts]


def _copy_rows(
    connection: Connection, table: Table, names: tuple[str, ...], rows: Iterable[Sequence[Any]]
) -> None:
    statement = f"COPY {table.name} ({_quote_names(names)}) FROM STDIN (FORMAT binary)"
    try:
        with closing(connection.connection.cursor()) as cursor, cursor.copy(statement) as copy:
            copy.set_types(_get_type_names(connection.dialect, table, names))
            for row in rows:
                copy.write_row(row)
    except connection.dialect.loaded_dbapi.Error as error:  # SQLAlchemy does not wrap these
        raise StoreUnavailableError("the database", error) from error


@lru_cache(maxsize=512)
def _build_insert(
    dialect: Dialect, table: Table, names: tuple[str, ...], on_conflict: str, row_count: int = 1
) -> str:
    if dialect.name == "sqlite":
        verb = "INSERT OR FAIL"  # the default, ABORT, journals the pages of each statement
        source = "VALUES " + ", ".join([f"({', '.join('?' * len(names))})"] * row_count)
    else:
        # Per row, psycopg's executemany is several times slower than unpacking one JSON array.
        type_names = _get_type_names(dialect, table, names)
        casts = ", ".join(f"(r->>{index})::{name}" for index, name in enumerate(type_names))
        verb, source = "INSERT", f"SELECT {casts} FROM jsonb_array_elements(%s::jsonb) AS r"
    primary_key = _quote_names(column.name for column in table.primary_key)
    conflict_clause = on_conflict and f" ON CONFLICT ({primary_key}) DO UPDATE SET {on_conflict}"
    return f"{verb} INTO {table.name} ({_quote_names(names)}) {source}{conflict_clause}"


@lru_cache(maxsize=512)
def _get_type_names(dialect: Dialect, table: Table, names: tuple[str, ...]) -> list[str]:
    return [table.c[name].type.compile(dialect).lower() for name in names]


def _quote_names(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
