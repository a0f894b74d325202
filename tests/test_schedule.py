"""`REFRESH EVERY`."""

import time
from pathlib import Path

import pytest

from .support.extension import connect, scalar

CREATE = "CREATE MATERIALIZED VIEW v REFRESH EVERY '1 second' AS SELECT sum(x::INTEGER) AS s FROM t"
TASKS = Path("/proc/self/task")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def status(con):
    result = con.execute("PRAGMA refresh_status('v')")
    return dict(zip([column[0] for column in result.description], result.fetchone(), strict=True))


def threads():
    def name(task):
        try:
            return (task / "comm").read_text()
        except OSError:
            return ""

    return sum(name(task) == "openivm\n" for task in TASKS.iterdir())


@pytest.fixture
def con(database):
    with connect(database) as con:
        con.execute("CREATE TABLE t AS SELECT '1' AS x")
        yield con


def test_a_schedule_starts_at_commit_and_resumes_after_a_reopen(con, database):
    con.begin().execute(CREATE).commit()
    con.execute("INSERT INTO t VALUES ('2')")
    eventually(lambda: scalar(con, "FROM v") == 3)
    con.close()
    with connect(database) as con:
        con.execute("INSERT INTO t VALUES ('4')")
        eventually(lambda: scalar(con, "FROM v") == 7)


def test_a_failure_is_shown_and_the_schedule_goes_on(con):
    con.execute(CREATE).execute("INSERT INTO t VALUES ('two')")
    eventually(lambda: "two" in (status(con)["last_error"] or ""))
    assert scalar(con, "FROM v") == 1
    con.execute("UPDATE t SET x = '2' WHERE x = 'two'")
    eventually(lambda: status(con)["status"] == "scheduled")
    assert scalar(con, "FROM v") == 3
    assert status(con)["last_error"] is None


def test_the_setting_pauses_it(con):
    con.execute("SET openivm_disable_daemon = true").execute(CREATE)
    con.execute("INSERT INTO t VALUES ('2')")
    time.sleep(1.5)
    assert (scalar(con, "FROM v"), status(con)["status"]) == (1, "disabled")
    con.execute("RESET openivm_disable_daemon")
    eventually(lambda: scalar(con, "FROM v") == 3)


def test_a_slow_refresh_backs_off(con):
    con.execute("CREATE MATERIALIZED VIEW v REFRESH EVERY '1s' AS SELECT sleep_ms(1100)::INTEGER")
    eventually(lambda: status(con)["effective_interval"] > 2)
    assert status(con)["refresh_interval"] == 1


@pytest.mark.skipif(not TASKS.exists(), reason="needs /proc")
@pytest.mark.parametrize(
    "end", ["DROP VIEW v", "ALTER MATERIALIZED VIEW v SET REFRESH MANUAL", None], ids=str
)
def test_the_thread_exists_only_while_a_view_is_scheduled(con, end):
    con.begin().execute(CREATE).rollback()
    eventually(lambda: threads() == 0)
    con.execute(CREATE.replace("1 second", "1 day"))
    eventually(lambda: threads() == 1)
    con.execute(end) if end else con.close()
    eventually(lambda: threads() == 0)
