"""Views over files: what is read, what makes them rebuild, and files that land meanwhile."""

import itertools
import json
import os
import random
import threading
import time

import duckdb
import pytest

from .support.extension import connect, refresh, scalar
from .support.oracle import assert_current, assert_incremental

FORMATS = ["parquet", "csv", "json"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(con, path, rows="SELECT 1 AS k, 10 AS x"):
    """Writes a file beside its place and moves it there."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    con.execute(f"COPY ({rows}) TO 'partial' (FORMAT {path.rsplit('.')[-1]})")
    os.replace("partial", path)


def create(con, query, policy=""):
    [(_, _, reason, _)] = con.execute(f"CREATE MATERIALIZED VIEW v {policy} AS {query}").fetchall()
    assert reason is None
    return query


def assert_rebuilt(con, query, because):
    [outcome] = refresh(con, "v")
    assert outcome.reran and because in outcome.reason
    assert_current(con, "v", query)


@pytest.mark.parametrize("kind", FORMATS)
def test_old_files_are_not_opened(con, kind):
    for i in range(40):
        write(con, f"d/{i:02}.{kind}")
    query = create(con, f"SELECT k, sum(x) FROM 'd/*.{kind}' GROUP BY k")
    write(con, f"d/40.{kind}", "SELECT 2 AS k, i AS x FROM range(7) AS _(i)")
    con.execute("CALL enable_logging('FileSystem', storage = 'memory')")
    [outcome] = refresh(con, "v")
    opened = con.execute("SELECT DISTINCT path FROM duckdb_logs_parsed('FileSystem')").fetchall()
    opened = {path for (path,) in opened if path.startswith("d/")}
    assert (outcome.method, outcome.delta_rows) == ("incremental", 7)
    # The last ones may have been young enough for a digest.
    assert f"d/40.{kind}" in opened and not opened & {f"d/{i:02}.{kind}" for i in range(1, 10)}
    assert_current(con, "v", query)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_that_changes_or_goes(con, kind):
    for name in "abc":
        write(con, f"{name}.{kind}")
    query = create(con, f"FROM '*.{kind}'")
    write(con, f"b.{kind}", "SELECT 1 AS k, 11 AS x")
    assert_rebuilt(con, query, f"b.{kind} has changed")
    os.remove(f"a.{kind}")
    assert_rebuilt(con, query, f"a.{kind} is gone")
    write(con, f"d.{kind}")
    assert_incremental(con, "v", query)
    assert refresh(con, "v")[0].method == "noop"


def test_a_rewrite_that_keeps_size_and_time(con, folder):
    file = folder / "a.csv"
    file.write_text("x\n1000\n")
    query, status = create(con, "FROM 'a.csv'"), file.stat()
    for number in range(1001, 1020):
        file.write_text(f"x\n{number}\n")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert_rebuilt(con, query, "has changed")


def test_a_rewrite_where_only_the_modification_time_is_known(con, folder):
    """A URL is listed as a remote store is."""
    file = folder / "a.csv"
    file.write_text("x\n1\n")
    second = int(file.stat().st_mtime) + 60
    os.utime(file, (second, second))
    query = create(con, f"FROM read_csv('file://{folder}/*.csv')")
    assert refresh(con, "v")[0].method == "noop"
    file.write_text("x\n2\n")
    os.utime(file, (second, second))
    assert_rebuilt(con, query, "has changed")


def test_a_bad_file_fails_the_refresh_and_loses_nothing(con, folder):
    write(con, "a.parquet")
    query = create(con, "SELECT sum(x) FROM '*.parquet'")
    write(con, "b.parquet")
    (folder / "c.parquet").write_text("half written")
    with pytest.raises(duckdb.Error, match=r"c\.parquet"):
        refresh(con, "v")
    con.execute("PRAGMA materialized_views")
    write(con, "c.parquet")
    assert_incremental(con, "v", query)


def test_no_files_left(con):
    write(con, "a.csv")
    query = create(con, "FROM '*.csv'")
    os.remove("a.csv")
    with pytest.raises(duckdb.Error, match="No files found"):
        refresh(con, "v")
    write(con, "b.csv")
    assert_rebuilt(con, query, "a.csv is gone")


@pytest.mark.parametrize("name", ["b[1]", "b*", "b?", "it's", "é b"])
def test_odd_file_names(con, name):
    write(con, "a.csv")
    write(con, "b1.csv")
    query = create(con, "SELECT filename, x FROM '*.csv'")
    write(con, f"{name}.csv", "SELECT 2 AS k, 20 AS x")
    assert_incremental(con, "v", query)
    con.execute("REFRESH MATERIALIZED VIEW v FULL")
    assert_current(con, "v", query)


def test_files_that_land_during_refreshes(con, folder):
    (folder / "0000.csv").write_text("x\n0\n")
    query = create(con, "SELECT count(*), sum(x), count(DISTINCT x) FROM '*.csv'")

    def land():
        for i in range(1, 150):
            (folder / "partial").write_text(f"x\n{i}\n")
            os.replace("partial", f"{i:04}.csv")
            time.sleep(0.005)

    writer = threading.Thread(target=land)
    methods = itertools.cycle(["INCREMENTAL", "INCREMENTAL", "FULL"])
    writer.start()
    while writer.is_alive():
        con.execute(f"REFRESH MATERIALIZED VIEW v {next(methods)}")
        count, total, distinct = con.execute("FROM v").fetchone()
        assert count == distinct and total >= sum(range(count))
    assert_incremental(con, "v", query)


def test_a_batch_too_large_to_stage(con):
    write(con, "a.parquet", "SELECT i % 3 AS k, hash(i) % 9999 AS x FROM range(100000) AS _(i)")
    query = create(con, "SELECT k, sum(x) FROM '*.parquet' GROUP BY k")
    write(con, "b.parquet", "SELECT i % 3 AS k, hash(i) % 9999 AS x FROM range(1500000) AS _(i)")
    [outcome] = refresh(con, "v")
    assert (outcome.method, outcome.delta_rows) == ("incremental", 1_500_000)
    assert_current(con, "v", query)


def test_the_time_zone_of_creation_holds(con, folder):
    con.execute("SET TimeZone = 'Asia/Tokyo'")
    (folder / "a.csv").write_text("t\n2024-01-01 00:00:00\n")
    query = create(con, "FROM read_csv('*.csv', types = {'t': 'TIMESTAMPTZ'})")
    (folder / "b.csv").write_text("t\n2024-06-01 00:00:00\n")
    con.execute("SET TimeZone = 'UTC'")
    assert not refresh(con, "v")[0].reran
    con.execute("SET TimeZone = 'Asia/Tokyo'")
    assert_current(con, "v", query)


def test_after_reopening(database):
    with connect(database) as con:
        write(con, "a.json")
        query = create(con, "SELECT k, sum(x) FROM '*.json' GROUP BY k")
        write(con, "b.json")
    with connect(database, read_only=True) as con:
        con.execute("PRAGMA materialized_views")
        assert con.fetchdf().is_stale.tolist() == [True]
        with pytest.raises(duckdb.Error, match="read-only"):
            refresh(con, "v")
    with connect(database, openivm_refresh_mode="incremental") as con:
        assert_incremental(con, "v", query)
        con.execute("CREATE MATERIALIZED VIEW other AS SELECT 1; DROP MATERIALIZED VIEW v")
        left = "FROM duckdb_tables() WHERE regexp_matches(table_name, 'seen|staged')"
        assert scalar(con, f"SELECT count(*) {left}") == 0


def random_file(draw, kind):
    """Mostly like the others, but now and then of other types, columns or dialect."""

    def rarely(usual, *others):
        return draw.choice(others) if draw.random() < 0.12 else usual

    names = rarely(["k", "x", "d"], ["x", "k", "d"], ["k", "x", "d", "more"], ["k", "x"])
    values = {
        "k": [1, 2],
        "x": rarely([1, 20], [1.5], ["one"], [None], ["007"], [True]),
        "d": rarely(
            ["2024-01-02"], ["01/02/2024"], ["13/02/2024"], ["2024-01-02 03:04:05"], [None]
        ),
        "more": ["m"],
    }
    rows = [{name: draw.choice(values[name]) for name in names} for _ in range(rarely(3, 0, 1))]
    if kind == "json":
        return rarely("\n".join(map(json.dumps, rows)), json.dumps(rows))
    lines = [names, *(["" if v is None else str(v) for v in row.values()] for row in rows)]
    separator, end = rarely(",", ";", "\t"), rarely("\n", "\r\n")
    return rarely("", "A title" + end) + "".join(separator.join(line) + end for line in lines)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FILE_SEEDS", "12"))))
def test_random_files_read_as_the_query_reads_them(con, folder, seed):
    draw, kind = random.Random(seed), FORMATS[seed % 3]
    sample = {"csv": ", files_to_sniff = 3", "json": ", maximum_sample_files = 3", "parquet": ""}
    options = draw.choice(["", sample[kind], ", union_by_name = true"])
    query = f"SELECT *, filename FROM read_{kind}('d/**/*.{kind}'{options})"
    is_hive, is_created = draw.random() < 0.4, False
    for number in range(14):
        part = draw.choice(["1", "2", "3"] * 5 + ["x", "NULL", "2024-01-01"])
        name = f"{draw.choice([number] * 4 + [draw.randrange(14)]):02}_{number}.{kind}"
        file = folder / "d" / (f"p={part}" if is_hive else "") / name
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            file.write_text(random_file(draw, "json" if kind == "parquet" else kind))
            if kind == "parquet":
                write(con, str(file), f"FROM read_json('{file}', hive_partitioning = false)")
            con.execute(query).fetchall()
        except duckdb.Error:
            file.unlink()
            continue
        if is_created:
            refresh(con, "v")
        else:
            con.execute(f"CREATE MATERIALIZED VIEW v AS {query}")
            is_created = True
        assert_current(con, "v", query)
