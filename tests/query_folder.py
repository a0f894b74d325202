"""Maintains each query of a folder as a view under rounds of mixed changes, and checks them all.

python -m tests.query_folder path/to/tpcds/queries --generate tpcds --scale 0.1
"""

import argparse
import random
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from .support import tpc
from .support.extension import Connection, connect, refresh, scalar
from .support.oracle import assert_current, fetch


class Changes:
    """Deletes, inserts and updates that fit any tables and keep their unique columns unique."""

    def __init__(self, con: Connection, fraction: float, seed: int) -> None:
        self.fraction = fraction
        self.random = random.Random(seed)
        self.sizes: dict[str, int] = dict(
            con.execute("""
                SELECT table_name, estimated_size FROM duckdb_tables()
                WHERE schema_name = 'main' AND estimated_size > 1 ORDER BY ALL""").fetchall()
        )
        # Deleted rows wait here, to come back as later rounds' inserts.
        con.execute("CREATE SCHEMA deleted")
        for table in self.sizes:
            con.execute(f'CREATE TABLE deleted."{table}" AS FROM main."{table}" LIMIT 0')
            self._delete(con, table)

    def apply(self, con: Connection, insert_only: bool) -> None:
        """Changes most of the large tables, and now and then a small one."""
        for table, size in self.sizes.items():
            if self.random.random() > (0.7 if size > 1000 else 0.25):
                continue
            con.execute(f'INSERT INTO main."{table}" FROM deleted."{table}"')
            con.execute(f'TRUNCATE deleted."{table}"')
            if not insert_only:
                self._update(con, table)
                self._delete(con, table)

    def _sample(self, table: str) -> str:
        """A condition that holds for the chosen fraction of rows, or for about one."""
        step = min(self.sizes[table], round(1 / self.fraction))
        return f"hash(rowid + {self.random.getrandbits(40)}) % {step} = 0"

    def _delete(self, con: Connection, table: str) -> None:
        if self.sizes[table] >= 20:  # Or most results would be empty.
            sample = self._sample(table)
            con.execute(f'INSERT INTO deleted."{table}" FROM main."{table}" WHERE {sample}')
            con.execute(f'DELETE FROM main."{table}" WHERE {sample}')

    def _update(self, con: Connection, table: str) -> None:
        """Gives some rows, in a few columns, values that other rows have."""
        names = [name for name, _ in fetch(con, f'FROM main."{table}" LIMIT 0')[0]]
        for name in self.random.sample(names, min(3, len(names))):
            column = f'"{name}"'
            if scalar(con, f'SELECT count(DISTINCT {column}) = count(*) FROM main."{table}"'):
                continue
            values = f"""(SELECT list({column} ORDER BY hash(rowid)) FROM main."{table}"
                          WHERE {self._sample(table)})"""
            con.execute(f"""
                UPDATE main."{table}" SET {column} = pool[1 + (hash(rowid) % len(pool))::BIGINT]
                FROM {values} AS donors (pool) WHERE {self._sample(table)} AND len(pool) > 0""")


@dataclass
class View:
    """One query and what has happened to it."""

    name: str
    query: str
    failure: str | None = None
    rerun_because: str | None = None
    methods: set[str] = field(default_factory=set)
    contents: set[object] = field(default_factory=set)
    slowest_ms: float = 0

    def create(self, con: Connection) -> None:
        con.execute(f"CREATE MATERIALIZED VIEW {self.name} AS {self.query}")
        self._check(con)

    def refresh(self, con: Connection) -> None:
        started = time.perf_counter()
        try:
            [done] = refresh(con, self.name)
        except duckdb.Error as error:
            try:
                con.execute(self.query).fetchall()
            except type(error):
                return  # The changed data makes the query itself fail.
            raise
        self.slowest_ms = max(self.slowest_ms, (time.perf_counter() - started) * 1000)
        self.methods.add(done.method)
        if done.reran:
            self.rerun_because = done.reason
        self._check(con)

    def _check(self, con: Connection) -> None:
        assert_current(con, self.name, self.query)
        self.contents.add(scalar(con, f"SELECT sum(hash({self.name})) FROM {self.name}"))

    def __str__(self) -> str:
        if self.failure:
            return f"{self.name:6} FAILED  {self.failure}"
        how = f"RERUN: {self.rerun_because}" if self.rerun_because else "incremental"
        return (
            f"{self.name:6} right  {how}  ({', '.join(sorted(self.methods))}; "
            f"{len(self.contents)} different results; slowest refresh {self.slowest_ms:.0f} ms)"
        )


def run(
    database: Path, queries: dict[str, str], rounds: int, fraction: float, seed: int
) -> list[View]:
    """Runs the rounds on `database`, which it changes. Every third round only inserts."""
    views = [View(name, query) for name, query in queries.items()]
    con = connect(database, openivm_refresh_mode="incremental")

    def for_each_view(stage: str, step: Callable[[View, Connection], None]) -> None:
        nonlocal con
        for view in (view for view in views if not view.failure):
            try:
                step(view, con)
            except (AssertionError, duckdb.Error) as error:
                view.failure = f"{stage}: {str(error)[:2000]}"
                print(view, file=sys.stderr)
                # An internal error invalidates the open database.
                con.close()
                con = connect(database, openivm_refresh_mode="incremental")
        print(f"{stage} done", file=sys.stderr)

    changes = Changes(con, fraction, seed)
    for_each_view("create", View.create)
    for number in range(1, rounds + 1):
        changes.apply(con, insert_only=number % 3 == 2)
        for_each_view(f"round {number}", View.refresh)
    con.close()
    return views


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one query in each .sql file")
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument("--generate", choices=["tpch", "tpcds"], help="generate these tables")
    data.add_argument("--database", type=Path, help="work on a copy of this database")
    parser.add_argument("--scale", type=float, default=0.1, help="of the generated tables")
    parser.add_argument("--queries", nargs="+", help="only these, such as: 3 17")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--fraction", type=float, default=0.01, help="of the rows in each change")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    queries = tpc.select(tpc.read_queries(options.folder), options.queries)
    if not queries:
        parser.error(f"{options.folder} holds no .sql file")
    with tpc.scratch_copy(
        options.database or tpc.generate(options.generate, options.scale)
    ) as copy:
        views = run(copy, queries, options.rounds, options.fraction, options.seed)
    right = [view for view in views if not view.failure]
    print(*views, sep="\n")
    print(
        f"{len(right)} of {len(views)} right, "
        f"{sum(not view.rerun_because for view in right)} without rerunning the query, "
        f"{sum(len(view.contents) > 1 for view in right)} with a result that changed"
    )
    return int(len(right) < len(views))


if __name__ == "__main__":
    sys.exit(main())
