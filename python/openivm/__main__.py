"""The `openivm` command: the stock DuckDB CLI with the extension loaded."""

import sys

from duckdb_cli.__main__ import main as run_duckdb  # type: ignore[import-untyped]

from . import _UNSIGNED, _load_statement


def main() -> None:
    setup = [_load_statement()]
    if not {"-unsigned", "--unsigned"} & set(sys.argv):
        setup.append(f"SET {_UNSIGNED} = false")
    sys.argv[1:1] = ["-unsigned", "-cmd", "; ".join(setup)]
    run_duckdb()


if __name__ == "__main__":
    main()
