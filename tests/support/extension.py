"""Loads the extension under test into DuckDB's Python module."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection

ROOT = Path(__file__).resolve().parents[2]
EXTENSION = Path(
    os.environ.get("OPENIVM_EXTENSION", ROOT / "build/release/openivm.duckdb_extension")
).resolve()


def literal(text: object) -> str:
    """`text` as a SQL string."""
    return "'" + str(text).replace("'", "''") + "'"


LOAD = f"LOAD {literal(EXTENSION)}"


def program(name: str) -> str:
    """The path of a program that was installed beside this interpreter, or else on PATH."""
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if found is None:
        raise FileNotFoundError(f"{name} is not installed; run `make configure`")
    return found


def connect(
    database: Path | str = ":memory:", *, read_only: bool = False, **settings: object
) -> Connection:
    """Opens `database`, loads the extension and applies `settings`."""
    con = duckdb.connect(database, read_only, {"allow_unsigned_extensions": True})
    con.execute(LOAD)
    for name, value in {"enable_progress_bar": False, **settings}.items():
        con.execute(f"SET {name} = {literal(value)}")
    return con


def scalar(con: Connection, query: str) -> object:
    """The one value that `query` returns."""
    [(value,)] = con.execute(query).fetchall()
    return value


@dataclass(frozen=True)
class Refresh:
    """One row of `PRAGMA refresh`."""

    view: str
    method: str
    reason: str | None
    delta_rows: int
    duration_ms: float

    @property
    def reran(self) -> bool:
        """Whether the view's whole query was run again."""
        return self.method in ("full", "current_diff_recompute")


def refresh(con: Connection, view: str) -> list[Refresh]:
    """Refreshes `view`, and tells how it and each view in its cascade was refreshed."""
    return [Refresh(*row) for row in con.execute(f"PRAGMA refresh({literal(view)})").fetchall()]
