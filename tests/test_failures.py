"""A refresh that is cut short loses nothing and applies nothing twice."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from random import Random
from threading import Event, Thread

import duckdb
import pytest

from . import ledger
from .support.extension import ROOT, connect, refresh, scalar
from .support.oracle import assert_incremental, difference

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and rlimits")


def reopen(database):
    return connect(database, openivm_refresh_mode="incremental")


@posix_only
def test_kill_9(database, pytestconfig):
    with reopen(database) as con:
        ledger.create(con)
    random, mid_refresh = Random(0), 0
    rounds = pytestconfig.getoption("--kill-rounds")
    for number in range(rounds):
        command = [sys.executable, "-m", "tests.ledger", database, str(number)]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
            # An odd number of lines ends just before a refresh.
            lines = [child.stdout.readline() for _ in range(random.randrange(1, 20, 2))]
            time.sleep(random.choice([0, 0.005, 0.02]) * random.random())
            child.kill()
            lines = "".join([*lines, child.stdout.read()]).split()
        assert child.returncode == -signal.SIGKILL
        mid_refresh += lines[-1] != "refreshed"

        with reopen(database) as con:
            stored = {str(batch) for (batch,) in con.execute("FROM batches").fetchall()}
            assert set(lines) - {"refreshed"} <= stored
            for view in ledger.VIEWS:
                ledger.assert_whole(con, view)
            # At times the next process inherits the pending changes.
            if number % 3 != 1 or number == rounds - 1:
                ledger.assert_all_refresh(con)
    print(f"{mid_refresh} of {rounds} kills came during a refresh")
    assert mid_refresh > 0


@contextmanager
def interruptions(con, random, longest_pause):
    stop = Event()

    def interrupt():
        while not stop.wait(random.random() * longest_pause):
            con.interrupt()

    thread = Thread(target=interrupt)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_interrupting_a_long_statement_of_a_refresh(con):
    query = "SELECT count(*) AS n FROM t a JOIN t b ON hash(a.x, b.x) % 1000 = 0"
    con.execute(f"CREATE TABLE t AS FROM range(100) _(x); CREATE MATERIALIZED VIEW v AS {query}")
    before = scalar(con, "FROM v")
    con.execute("INSERT INTO t FROM range(100, 12000)")
    with interruptions(con, Random(0), 0.1), pytest.raises(duckdb.InterruptException):
        refresh(con, "v")
    assert scalar(con, "FROM v") == before
    # From another connection, which would wait forever if the first had kept its turn.
    other = con.cursor().execute("SET openivm_refresh_mode = 'incremental'")
    assert_incremental(other, "v", query)


def test_interrupts_at_any_point(con):
    ledger.create(con)
    random, interrupted = Random(0), 0
    for number in range(60):
        ledger.write(con, random, 0)
        with interruptions(con, Random(number), 0.0005 * (1 + number % 30)):
            interrupted += 1
            with suppress(duckdb.InterruptException):
                con.execute("PRAGMA refresh_all").fetchall()
                interrupted -= 1
        for view in ledger.VIEWS:
            ledger.assert_whole(con, view)
        if number % 4 == 3:
            ledger.assert_all_refresh(con)
    assert interrupted > 0


REFRESH_ON_A_FULL_DISK = """
import resource, sys
from tests.support.extension import connect, refresh
con = connect(sys.argv[1], openivm_refresh_mode="incremental")
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
refresh(con, "v")
"""


@posix_only
@pytest.mark.parametrize(("rows", "room"), [(10, 0), (5000, 20_000), (500_000, 1_000_000)])
def test_full_disk(database, rows, room):
    query = "SELECT x, md5(x::VARCHAR) AS digest FROM t"
    with reopen(database) as con:
        con.execute(f"CREATE TABLE t AS FROM range(9) _(x); CREATE MATERIALIZED VIEW v AS {query}")
        con.execute(f"INSERT INTO t FROM range({rows}); DELETE FROM t WHERE x = 3")
    command = [sys.executable, "-c", REFRESH_ON_A_FULL_DISK, database, str(room)]
    child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert child.returncode == 1
    assert "File too large" in child.stderr
    with reopen(database) as con:
        assert scalar(con, "SELECT count(*) FROM v") == 9
        assert_incremental(con, "v", query)


def test_an_error_late_in_a_cascade_undoes_all_of_it(con):
    lower = "SELECT k, max(s) AS s, count(*) AS n FROM t GROUP BY k"
    upper = "SELECT sum(s::INTEGER * n) AS total FROM lower"
    con.execute(f"""
        CREATE TABLE t AS SELECT 1 AS k, '5' AS s;
        CREATE MATERIALIZED VIEW lower AS {lower};
        CREATE MATERIALIZED VIEW upper AS {upper};
        INSERT INTO t VALUES (1, '6'), (2, 'oops')""")
    for _ in range(2):
        with pytest.raises(duckdb.ConversionException, match="oops"):
            refresh(con, "lower")
        assert difference(con, "lower", "SELECT 1 AS k, '5' AS s, 1::BIGINT AS n") is None
        assert scalar(con, "FROM upper") == 5
    con.execute("UPDATE t SET s = '7' WHERE k = 2")
    assert_incremental(con, "lower", lower)
    assert scalar(con, "FROM upper") == 19
