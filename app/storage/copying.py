"""Copies every row between two databases with one schema, whichever kinds they are."""

from sqlalchemy import (
    JSON,
    Connection,
    Integer,
    MetaData,
    Table,
    Text,
    cast,
    column,
    delete,
    func,
    insert,
    select,
    table,
)

ROWS_AT_ONCE = 2000


def tables_of(connection: Connection) -> list[Table]:
    """As the database has them, which may be older than our code. Parents come first."""
    found = MetaData()
    found.reflect(connection)
    return [one for one in found.sorted_tables if one.name != "alembic_version"]


def copy_rows(source: Connection, target: Connection) -> None:
    """Replace whatever the target holds."""
    tables = tables_of(target)
    for one in reversed(tables):
        target.execute(delete(one))
    for one in tables:
        # JSON goes as text, which keeps its keys' order and the two kinds of null.
        texts = {own.name for own in one.c if isinstance(own.type, JSON)}
        read = [cast(own, Text).label(own.name) if own.name in texts else own for own in one.c]
        written = [column(own.name, None if own.name in texts else own.type) for own in one.c]
        query = select(*read).order_by(*one.primary_key).execution_options(yield_per=ROWS_AT_ONCE)
        for rows in source.execute(query).mappings().partitions():
            target.execute(insert(table(one.name, *written)), [dict(row) for row in rows])
        if (
            target.dialect.name == "postgresql"
            and "id" in one.c
            and isinstance(one.c.id.type, Integer)
        ):
            counter = func.pg_get_serial_sequence(one.name, "id")
            target.execute(select(func.setval(counter, func.max(one.c.id))))
