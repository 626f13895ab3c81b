# /// script
# dependencies = ["psycopg[binary]>=3.2"]
# [tool.sayso]
# network = ["tcp://localhost:5432"]
# env = ["DATABASE_URL"]
# ///
"""Query the PostgreSQL database at DATABASE_URL. Put its host and port in `network`, and use a role that only reads."""

import os

import psycopg

from sayso_worker import tool


@tool
def query(sql: str, parameters: list[str] | None = None, limit: int = 100) -> dict[str, object]:
    """Run one SELECT in a read-only transaction. For the tables and their columns, query information_schema.columns.

    Args:
        sql: The query, with %s for each parameter.
        parameters: Their values.
        limit: The most rows to return.
    """
    with psycopg.connect(os.environ["DATABASE_URL"], options="-c statement_timeout=20s") as database:
        database.read_only = True
        # A named cursor takes a single query, and leaves the rows beyond the limit on the server.
        with database.cursor("rows") as cursor:
            rows = cursor.execute(sql, parameters).fetchmany(limit + 1)
            columns = [column.name for column in cursor.description]
    plain = [[each if isinstance(each, int | str | None) else str(each) for each in row] for row in rows[:limit]]
    return {"columns": columns, "rows": plain, "more": len(rows) > limit}
