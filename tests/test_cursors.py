"""Overlapping transactions conflict exactly when they share a view or a log."""

import duckdb
import pytest

from .support.extension import refresh
from .support.oracle import assert_current, assert_incremental

VIEWS = {"a": "SELECT sum(x) FROM t", "b": "SELECT max(x) FROM t", "c": "SELECT sum(x) FROM u"}


@pytest.fixture
def other(con):
    """A transaction that began after three views were created and their sources written."""
    con.execute("CREATE TABLE t (x INTEGER); CREATE TABLE u (x INTEGER)")
    for name, query in VIEWS.items():
        con.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
    con.execute("INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)")
    return con.cursor().begin().execute("FROM t")


@pytest.mark.parametrize(
    "statement",
    [
        "PRAGMA refresh('a')",
        "PRAGMA refresh('b')",
        "DROP MATERIALIZED VIEW b",
        "CREATE MATERIALIZED VIEW d AS SELECT min(x) FROM t",
    ],
)
def test_a_shared_log_conflicts(con, other, statement):
    con.execute("INSERT INTO t VALUES (2)")
    refresh(con, "a")
    with pytest.raises(duckdb.Error, match="onflict"):
        other.execute(statement).commit()
    other.close()
    for name, query in VIEWS.items():
        assert_incremental(con, name, query)


@pytest.mark.parametrize(
    "statement", ["PRAGMA refresh('c')", "CREATE MATERIALIZED VIEW d AS SELECT min(x) FROM u"]
)
def test_other_sources_do_not(con, other, statement):
    con.begin().execute("PRAGMA refresh('a'); CREATE MATERIALIZED VIEW e AS SELECT count(x) FROM t")
    other.execute(statement).commit()
    con.commit()
    for name, query in VIEWS.items():
        assert_incremental(con, name, query)


@pytest.mark.parametrize("has_log", [False, True])
def test_a_write_between_the_snapshot_and_the_triggers(con, has_log):
    con.execute("CREATE TABLE t (x INTEGER, y INTEGER)")
    if has_log:
        con.execute("CREATE MATERIALIZED VIEW narrow AS SELECT sum(y) FROM t")
    creator = con.cursor().begin().execute("FROM t")
    con.execute("INSERT INTO t VALUES (1, 1)")
    creator.execute(f"CREATE MATERIALIZED VIEW a AS {VIEWS['a']}").commit()
    refresh(con, "a")
    assert_current(con, "a", VIEWS["a"])


def test_a_view_that_lags_leaves_few_batches(con, other):
    other.rollback()
    for x in range(5):
        con.execute("INSERT INTO t VALUES (?)", [x])
        assert_incremental(con, "a", VIEWS["a"])
    batches = con.execute("SELECT DISTINCT _openivm_batch FROM _openivm.openivm_delta_t").fetchall()
    assert len(batches) == 1
    assert_incremental(con, "b", VIEWS["b"])
