"""The two stock clients through which statements are timed."""

import csv
import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import duckdb

from tests.support.extension import LOAD, literal, program

Rows = list[tuple[Any, ...]]


class Client(Protocol):
    def timed(self, sql: str) -> tuple[float, Rows]:
        """Runs one statement, and gives its milliseconds and its rows."""

    def close(self) -> None: ...


class Python:
    """DuckDB's Python module, in this process."""

    def __init__(self, database: Path | str) -> None:
        self.con = duckdb.connect(database, config={"allow_unsigned_extensions": True})

    def timed(self, sql: str) -> tuple[float, Rows]:
        started = time.perf_counter()
        rows = self.con.execute(sql).fetchall()
        return (time.perf_counter() - started) * 1000, rows

    def close(self) -> None:
        self.con.close()


class Cli:
    """The CLI in a child process, timed by its own `.timer`. Values come back as text."""

    def __init__(self, database: Path | str) -> None:
        options = ["-unsigned", "-batch", "-bail", "-no-init", "-csv", "-noheader"]
        self.process = subprocess.Popen(
            [program("duckdb"), *options, "-cmd", ".timer on 6", database],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def timed(self, sql: str) -> tuple[float, Rows]:
        assert self.process.stdin and self.process.stdout
        print(f"{sql}\n;", file=self.process.stdin, flush=True)
        lines: list[str] = []
        for line in self.process.stdout:
            if timer := re.match(r"Run Time \(s\): real ([\d.]+)", line):
                return float(timer[1]) * 1000, [tuple(row) for row in csv.reader(lines)]
            lines.append(line)
        raise RuntimeError(f"the CLI stopped at: {sql}")

    def close(self) -> None:
        self.process.communicate()
        if self.process.returncode:
            raise RuntimeError(f"the CLI ended with status {self.process.returncode}")


CLIENTS: dict[str, type[Python | Cli]] = {"python": Python, "cli": Cli}


@contextmanager
def session(
    kind: str, database: Path | str, settings: Mapping[str, object], extension: bool = True
) -> Iterator[Client]:
    """An open client with `settings` applied. Ours are skipped where there is no `extension`."""
    with closing(CLIENTS[kind](database)) as client:
        if extension:
            client.timed(LOAD)
        for name, value in {"enable_progress_bar": False, **settings}.items():
            if extension or not name.startswith("openivm_"):
                client.timed(f"SET {name} = {literal(value)}")
        yield client


def run(client: Client, *statements: str) -> float:
    """Runs the statements, and gives their total milliseconds."""
    return sum(client.timed(sql)[0] for sql in statements)


def stored_bytes(client: Client) -> int:
    """What the tables take after a checkpoint: in the file or, where there is none, in memory."""
    run(client, "CHECKPOINT")
    [(size,)] = client.timed("""
        SELECT coalesce(
            nullif(used_blocks * block_size, 0),
            (SELECT sum(memory_usage_bytes) FROM duckdb_memory()))
        FROM pragma_database_size() WHERE database_name = current_database()""")[1]
    return int(size)
