"""The extension is a good guest: in any client, on any input, and when the database closes."""

import contextlib
import os
import random
import re
import subprocess
import sys
import threading
import time

import duckdb
import pytest

from tests.support.extension import LOAD, connect, literal, program, refresh, scalar
from tests.test_upserts import COLUMNS, assert_logged, statement, track

UNSIGNED = {"allow_unsigned_extensions": True}
VIEW = "CREATE TABLE t AS FROM range(3) r(k); CREATE MATERIALIZED VIEW v AS SELECT sum(k) FROM t"
# The first refresh of this view takes hours.
SLOW = (
    "CREATE TABLE t (k BIGINT); CREATE MATERIALIZED VIEW v {} AS "
    "SELECT sum(hash(a.k, b.k, c.k)) FROM t a, t b, t c; INSERT INTO t FROM range(30000)"
)


def outcome(con, sql):
    try:
        result = con.execute(sql)
        return (result.description, result.fetchall()) if result else (None, None)
    except duckdb.Error as error:
        return type(error), str(error)


def mutate(rng, sql, vocabulary):
    tokens = re.findall(r"'[^']*'|\w+|\S", sql)
    for _ in range(rng.choice([0, 1, 1, 2, 4])):
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.choice([0, 1, 1, 2])] = [rng.choice(vocabulary)]
    return " ".join(tokens)


def test_other_statements_and_their_errors_are_as_without_the_extension():
    loaded, bare = connect(), duckdb.connect()
    loaded.execute(VIEW)
    bare.execute("CREATE TABLE t AS FROM range(3) r(k); CREATE VIEW v AS SELECT sum(k) FROM t")
    for sql in [
        "CREATE TABLE u (k INT PRIMARY KEY, refresh INT)",
        "INSERT OR REPLACE INTO u VALUES (1, 1) RETURNING *",
        "MERGE INTO u USING t USING (k) WHEN NOT MATCHED THEN INSERT VALUES (t.k, 0)",
        "ALTER TABLE u ADD COLUMN n INT DEFAULT 1 + 1",
        "ALTER TABLE u DROP COLUMN missing",
        "CREATE OR REPLACE TABLE p AS PIVOT u ON k USING count(*)",
        "PREPARE q AS SELECT $1 + 1; EXECUTE q(1)",
        "EXPLAIN DROP TABLE u",
        "DROP TABLE missing",
        "SELECT 1;; SELECT 'CREATE MATERIALIZED VIEW'; ",
        "SELECT 1 +",
        "CREATE TABEL x",
        "SELECT 'open",
        "SHOW TABLES",
        "-- nothing\nDROP TABLE u",
    ]:
        assert outcome(loaded, sql) == outcome(bare, sql), sql


def test_statements_work_in_the_script_that_loads_and_on_every_connection():
    con = duckdb.connect(config=UNSIGNED)
    earlier = con.cursor()
    con.execute(f"{LOAD}; {VIEW}; INSERT INTO t VALUES (4); {LOAD}")
    for client in (earlier, con.cursor()):
        client.execute("INSERT INTO t VALUES (1); REFRESH MATERIALIZED VIEW v")
    assert scalar(con, "FROM v") == 9


def test_a_prepared_command_runs_each_time_and_only_then():
    con = connect()
    con.execute(f"{VIEW}; INSERT INTO t VALUES (4)")
    con.executemany("REFRESH MATERIALIZED VIEW v", [[], []])
    con.execute("INSERT INTO t VALUES (1)")
    [parsed] = con.extract_statements("REFRESH MATERIALIZED VIEW v")
    assert scalar(con, "FROM v") == 7
    # The result is never fetched, and yet the refresh commits and frees its turn.
    con.execute(parsed)
    assert scalar(con.cursor(), "FROM v") == 8
    assert refresh(con.cursor(), "v")[0].method == "noop"


def test_ddl_on_a_watched_name_within_an_import(tmp_path):
    duckdb.connect().execute(
        "CREATE TABLE t (k INT PRIMARY KEY); CREATE TABLE child (k INT REFERENCES t (k)); "
        f"INSERT INTO t VALUES (1); EXPORT DATABASE {literal(tmp_path)}"
    )
    con = connect()
    con.execute(f"{VIEW}; ATTACH ':memory:' AS other; USE other")
    con.cursor().execute(f"USE other; IMPORT DATABASE {literal(tmp_path)}")
    assert scalar(con, "FROM other.t") == 1


def test_two_instances_share_nothing(tmp_path):
    first, second = connect(tmp_path / "a.db"), connect(tmp_path / "b.db")
    first.execute(f"{VIEW}; SET GLOBAL openivm_refresh_mode = 'full'; INSERT INTO t VALUES (4)")
    second.execute(f"{VIEW}; SET openivm_adaptive_refresh = false; INSERT INTO t VALUES (5)")
    assert refresh(first, "v")[0].method == "full"
    first.close()
    assert refresh(second, "v")[0].method == "incremental"
    assert scalar(second, "FROM v") == 8
    with pytest.raises(duckdb.ParserException):
        duckdb.connect().execute("REFRESH MATERIALIZED VIEW v")


def test_a_locked_configuration():
    con = connect(TimeZone="Asia/Tokyo")
    con.execute(
        "CREATE TABLE t (at_ TIMESTAMPTZ); CREATE MATERIALIZED VIEW v AS SELECT hour(at_) FROM t"
    )
    con.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
    con.execute("INSERT INTO t VALUES ('2024-01-01 00:00Z'); REFRESH MATERIALIZED VIEW v")
    assert scalar(con, "FROM v") == 9
    assert scalar(con, "SELECT hour(at_) FROM t") == 0
    with pytest.raises(duckdb.Error, match="LOAD it before setting lock_configuration"):
        duckdb.connect(config={**UNSIGNED, "lock_configuration": True}).execute(LOAD)
    allowed = duckdb.connect(config=UNSIGNED)
    allowed.execute("SET allowed_configs = ['active_grammar_extensions']")
    allowed.execute(f"SET lock_configuration = true; {LOAD}; {VIEW}")


def test_a_read_only_database(database):
    with connect(database) as con:
        con.execute(f"{VIEW}; INSERT INTO t VALUES (4)")
    con = connect(database, read_only=True)
    with pytest.raises(duckdb.Error, match="read-only"):
        refresh(con, "v")
    assert len(con.execute("PRAGMA materialized_views").fetchall()) == 1
    assert scalar(con, "FROM v") == 3


def test_a_command_that_waits_for_its_turn_can_be_interrupted():
    con = connect()
    con.execute(SLOW.format(""))
    errors = []

    def run(cursor):
        errors.append(outcome(cursor, "REFRESH MATERIALIZED VIEW v")[0])

    cursors = [con.cursor(), con.cursor()]
    threads = [threading.Thread(target=run, args=[cursor]) for cursor in cursors]
    for thread in threads:
        thread.start()
        time.sleep(0.2)
    for cursor, thread in reversed(list(zip(cursors, threads, strict=True))):
        while thread.is_alive():
            cursor.interrupt()
            thread.join(0.05)
    assert errors == [duckdb.InterruptException] * 2
    con.execute("DELETE FROM t; REFRESH MATERIALIZED VIEW v FULL")
    assert scalar(con, "FROM v") is None


def test_closing_during_a_scheduled_refresh_checkpoints_and_frees_the_file(database):
    con = connect(database)
    con.execute(SLOW.format("REFRESH EVERY '1 second'"))
    time.sleep(1.5)
    assert scalar(con, "FROM v") is None
    con.close()
    assert os.listdir(database.parent) == [database.name]
    count = [program("duckdb"), str(database), "-csv", "-noheader", "SELECT count(*) FROM t"]
    assert subprocess.run(count, capture_output=True, text=True).stdout == "30000\n"


@pytest.mark.parametrize("client", ["cli", "python"])
def test_the_process_exits_during_a_scheduled_refresh(client, database):
    script = f"{LOAD}; " + SLOW.format("REFRESH EVERY '1 second'") + "; SELECT sleep_ms(1500)"
    python = (
        f"import ctypes, duckdb; con = duckdb.connect({str(database)!r}, config={UNSIGNED}); "
        # The extra reference keeps the connection open until the process ends.
        f"con.execute({script!r}).fetchall(); ctypes.pythonapi.Py_IncRef(ctypes.py_object(con))"
    )
    command = {
        "cli": [program("duckdb"), "-unsigned", str(database), script],
        "python": [sys.executable, "-c", python],
    }[client]
    subprocess.run(command, check=True, capture_output=True, timeout=25)


OURS = [
    "CREATE OR REPLACE MATERIALIZED VIEW main . w ( a ) REFRESH ON READ AS SELECT k FROM t",
    "CREATE MATERIALIZED VIEW IF NOT EXISTS w REFRESH EVERY '9 days' AS FROM v",
    "REFRESH MATERIALIZED VIEW v FULL",
    "ALTER MATERIALIZED VIEW w SET REFRESH MANUAL",
    "ALTER MATERIALIZED VIEW w RENAME TO x",
    "DROP MATERIALIZED VIEW IF EXISTS x CASCADE",
    "ALTER TABLE t ALTER COLUMN k SET DATA TYPE INT",
    "ALTER TABLE IF EXISTS t ADD COLUMN IF NOT EXISTS j INT",
    "CREATE TABLE child ( k INT REFERENCES t ( k ) )",
    "DROP VIEW w",
    "PRAGMA refresh_options ( 'memory' , 'main' , 'v' )",
    "PRAGMA ivm_upsert ( 'memory' , 'main' , 'v' )",
    "PRAGMA refresh_explain ( 'v' )",
    "PRAGMA openivm_kept_plan ( 'FROM t' )",
]
ODD = [
    "",
    ";",
    "NULL",
    "''",
    '""',
    "'",
    '"',
    "$$",
    "$1",
    "?",
    "/*",
    "--",
    "é",
    "`v`",
    "E'\\''",
    ".",
]


def survives(con, sql):
    """Runs `sql`. It may fail, but not as a bug does."""
    kind, detail = outcome(con, sql)
    if isinstance(kind, type):
        assert kind not in (duckdb.InternalException, duckdb.FatalException), (sql, detail)
        assert "internal error" not in detail, (sql, detail)
        assert "cannot tell which rows" not in detail, (sql, detail)
    return not isinstance(kind, type)


def test_mutated_statements(stress_seed):
    rng, con, succeeded = random.Random(stress_seed), connect(), 0
    vocabulary = " ".join(OURS).split() + ODD * 3
    con.execute(VIEW)
    for _ in range(600):
        sql = mutate(rng, rng.choice(OURS), vocabulary)
        # As a PRAGMA's argument, the text reaches our parser unchecked by DuckDB's.
        con.execute("BEGIN")
        succeeded += survives(con, rng.choice([sql, f"PRAGMA openivm_run({literal(sql)})"]))
        con.execute("ROLLBACK")
    assert succeeded > 30


def test_mutated_upserts(stress_seed):
    rng, con, succeeded = random.Random(stress_seed), connect(openivm_adaptive_refresh=False), 0
    con.execute(f"CREATE TABLE tracked ({COLUMNS})")
    track(con)
    for _ in range(300):
        sql = statement(rng).replace("{t}", "tracked").replace("//", "/").replace("<>", "<")
        if survives(con, mutate(rng, sql, re.findall(r"[A-Za-z]+|[(),*]", sql))):
            succeeded += 1
            assert_logged(con)
    assert succeeded > 30


def test_the_functions_take_any_arguments(stress_seed):
    rng, con = random.Random(stress_seed), connect()
    for _ in range(300):
        header = bytes([rng.randrange(5), rng.choice([0, 1, 80, 128, 176, 255])])
        body = rng.randbytes(rng.choice([0, 1, 9, 24, 40, 640, 700]))
        blob = f"unhex('{(header + body)[rng.randrange(2) :].hex()}')"
        number = rng.choice([0, 1, -1, 2**63 - 1, -(2**63)])
        for call in (
            f"openivm_sum_value(openivm_sum_merge({blob}, openivm_sum(1, {number})))",
            f"openivm_comoment({blob}, {blob}, {blob}, {number})",
        ):
            survives(con, f"SELECT {call} FROM range(3)")
    for sql in ["COMMIT", "BEGIN", "", ";", "FROM x; FROM y", "PRAGMA refresh_all", "EXECUTE a"]:
        with contextlib.suppress(duckdb.Error):
            con.execute("ROLLBACK")
        survives(con, f"PRAGMA openivm_kept_plan({literal(sql)})")
        survives(con, f"EXPLAIN PRAGMA openivm_run({literal(sql)})")
    assert scalar(con, "SELECT 1") == 1
