"""The metadata that all tables share."""

from typing import Any

from sqlalchemy import (
    Column,
    MetaData,
    PrimaryKeyConstraint,
    Table,
)

metadata = MetaData()


def define_table(name: str, primary_key: str, nullable: str = "", /, **column_types: Any) -> Table:
    """Define a table. `primary_key` and `nullable` are space-separated column names."""
    return Table(
        name,
        metadata,
        *(
            Column(column, column_type, nullable=column in nullable.split(), autoincrement=False)
            for column, column_type in column_types.items()
        ),
        PrimaryKeyConstraint(*primary_key.split()),
    )
