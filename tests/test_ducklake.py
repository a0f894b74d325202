"""Views over a DuckLake, end to end. These run wherever `LOAD ducklake` succeeds."""

import duckdb
import pytest

from .support.extension import literal, refresh
from .support.oracle import assert_current, assert_incremental

QUERY = "SELECT name, count(*) AS n, max(s) AS top FROM lake.t JOIN names USING (k) GROUP BY ALL"


@pytest.fixture
def lake(con, tmp_path):
    try:
        con.execute("LOAD ducklake")
    except duckdb.Error:
        pytest.skip("DuckLake is not installed for this DuckDB")
    con.execute(f"""
        ATTACH {literal(f"ducklake:{tmp_path}/lake.db")} AS lake;
        CREATE TABLE lake.t AS SELECT i % 10 AS k, 'a' || i AS s FROM range(100) AS _(i);
        CREATE TABLE names AS SELECT i AS k, 'name ' || i % 3 AS name FROM range(10) AS _(i);
        CREATE MATERIALIZED VIEW v AS {QUERY}""")
    return con


def test_writes_are_applied(lake):
    for change in [
        "INSERT INTO lake.t VALUES (1, 'z')",
        "DELETE FROM lake.t WHERE k < 3; UPDATE names SET name = 'other' WHERE k > 7",
        "UPDATE lake.t SET s = 'b' WHERE k = 5",
    ]:
        lake.execute(change)
        assert_incremental(lake, "v", QUERY)
    assert refresh(lake, "v")[0].method == "noop"


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE lake.t ADD COLUMN n INTEGER",
        "CALL ducklake_expire_snapshots('lake', older_than => now())",
    ],
)
def test_the_view_is_rebuilt(lake, change):
    lake.execute(f"DELETE FROM lake.t WHERE k = 1; {change}")
    [outcome] = refresh(lake, "v")
    assert outcome.reran and outcome.reason
    assert_current(lake, "v", QUERY)
    lake.execute("DELETE FROM lake.t WHERE k = 2")
    assert_incremental(lake, "v", QUERY)
