"""Views over a folder to which files are added."""

import tempfile
from itertools import count
from pathlib import Path

import duckdb

from tests.support.extension import literal

from .events import ANALYTICS, Events
from .measure import Timings, Workload, measure
from .report import Figure, Options, Report

FILES = 500
EVENTS_IN_A_FILE = 20_000


def _measure(kind: str, options: Options) -> Timings:
    scale = options.scale or 1
    events, numbers = Events(FILES * EVENTS_IN_A_FILE * scale / Events(1).size), count()
    size = events.size // FILES
    options.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.data) as folder:

        def add_file() -> list[str]:
            number = next(numbers)
            path = literal(f"{folder}/{number:04}.{kind}")
            return [f"COPY ({events.rows(number * size, (number + 1) * size)}) TO {path}"]

        database = Path(folder, "events.duckdb")
        with duckdb.connect(database, config={"storage_compatibility_version": "latest"}) as con:
            for _ in range(FILES):
                con.execute(*add_file())
            con.execute(f"CREATE VIEW events AS FROM {literal(f'{folder}/*.{kind}')}")
        workload = Workload(database, {kind: ANALYTICS["daily_rollup"]}, add_file)
        return measure(workload, options).views[0]


def files(options: Options) -> Report:
    """A daily rollup of 500 files of 20,000 events, in each format; one file is added."""
    views = [_measure(kind, options) for kind in options.queries or ("parquet", "csv", "json")]
    least = Figure("speedup, least", min(view.speedup for view in views), at_least=20)
    return Report(f"One new file among {FILES}", [view.summary() for view in views], [least])
