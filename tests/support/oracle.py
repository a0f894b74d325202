"""Compares a view with a fresh run of its query, using nothing of the extension's."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from .extension import Connection, literal, refresh, scalar

Row = tuple[Any, ...]
Column = tuple[str, str]


def difference(con: Connection, view: str, query: str) -> str | None:
    """How `view` differs from `query` in columns, rows or order, or None if it does not.

    Rows that tie under the query's final ORDER BY may come in any order, and any of them may
    make the cut of its LIMIT.
    """
    columns, expected = fetch(con, query)
    view_columns, actual = fetch(con, f"FROM {view}")
    if columns != view_columns and (problem := _column_difference(con, view, query)):
        return problem
    if repr(expected) == repr(actual):
        return None
    rows = Rows(columns)
    if rows.equal(expected, actual):
        return None
    statement = _parse(con, query)
    ordered = not statement["error"] and _modifier(statement, "ORDER_MODIFIER") is not None
    if ordered and len(expected) == len(actual) and _only_ties_differ(con, statement, actual, rows):
        return None
    missing, extra = rows.unmatched(expected, actual)
    if missing or extra:
        return _report("other rows", missing, extra)
    return _report("another order", expected, actual) if ordered else None


def large_difference(con: Connection, view: str, query: str) -> str | None:
    """As `difference`, for results too large to fetch. It does not look at the order."""
    if problem := _column_difference(con, view, query):
        return problem
    columns = _describe(con, view)
    names = [f"c{i}" for i in range(len(columns))]
    # Floats with one rounded logarithm are within tolerance. Those that fall on two sides of a
    # rounding step are few, and are matched up below.
    keys = [
        f"sign({name}), round(ln(nullif(abs({name}::DOUBLE), 0)) / {_tolerance(kind)})"
        if kind in ("FLOAT", "DOUBLE")
        else f"encode({name}::VARCHAR)"
        if "VARCHAR" in kind or "INTERVAL" in kind
        else name
        for name, (_, kind) in zip(names, columns, strict=True)
    ]
    leftovers = con.execute(f"""
        SELECT sum(side), {", ".join(f"first({name})" for name in names)}
        FROM (SELECT 1, * FROM ({query}\n) UNION ALL SELECT -1, * FROM {view})
            AS sides (side, {", ".join(names)})
        GROUP BY {", ".join(keys)} HAVING sum(side) <> 0""").fetchall()
    missing, extra = Rows(columns).unmatched(
        [row[1:] for row in leftovers for _ in range(row[0])],
        [row[1:] for row in leftovers for _ in range(-row[0])],
    )
    return _report("other rows", missing, extra) if missing or extra else None


def assert_current(con: Connection, view: str, query: str) -> None:
    """Fails unless `view` holds what `query` returns."""
    if problem := difference(con, view, query):
        raise AssertionError(f"{view} differs from its query: {problem}")


def assert_incremental(con: Connection, view: str, query: str) -> None:
    """Refreshes `view`. Fails if that reruns a query, or leaves the view unlike `query`."""
    reruns = [each for each in refresh(con, view) if each.reran]
    assert_current(con, view, query)
    if reruns:
        raise AssertionError(f"a query was rerun: {reruns}")


def disagrees_with_itself(con: Connection, query: str) -> bool:
    """Whether DuckDB gives `query` other rows with its optimizer off than with it on."""
    columns, optimized = fetch(con, query)
    con.execute("PRAGMA disable_optimizer")
    try:
        return any(Rows(columns).unmatched(optimized, fetch(con, query)[1]))
    except duckdb.Error:
        return False  # No second opinion.
    finally:
        con.execute("PRAGMA enable_optimizer")


def fetch(con: Connection, query: str) -> tuple[list[Column], list[Row]]:
    """The names and types of the columns of `query`, and its rows."""
    con.execute(query)
    return [(name, str(kind)) for name, kind, *_ in con.description], con.fetchall()


class Rows:
    """Compares rows: floats within the tolerance of their column, all else as it is written."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.tolerances = [_tolerance(kind) for _, kind in columns]

    def equal(self, left: Sequence[Row], right: Sequence[Row]) -> bool:
        """Whether both have the same rows in the same order."""
        return len(left) == len(right) and all(map(self._same, left, right))

    def unmatched(self, left: Sequence[Row], right: Sequence[Row]) -> tuple[list[Row], list[Row]]:
        """What remains of each bag once equal rows have cancelled."""
        by_text = {repr(row): row for row in (*left, *right)}
        counts = Counter(map(repr, left))
        counts.subtract(map(repr, right))
        candidates = defaultdict(list)
        for text in (-counts).elements():
            candidates[_without_floats(by_text[text])].append(by_text[text])
        missing = []
        for text in counts.elements():
            row = by_text[text]
            others = candidates[_without_floats(row)]
            twin = next((i for i, other in enumerate(others) if self._same(row, other)), None)
            if twin is None:
                missing.append(row)
            else:
                others.pop(twin)
        return missing, [row for others in candidates.values() for row in others]

    def _same(self, left: Row, right: Row) -> bool:
        return _without_floats(left) == _without_floats(right) and all(
            math.isclose(x, y, rel_tol=tolerance) or (math.isnan(x) and math.isnan(y))
            for a, b, tolerance in zip(left, right, self.tolerances, strict=True)
            for x, y in zip(_floats(a), _floats(b), strict=True)
        )


def _tolerance(column_type: str) -> float:
    return 1e-6 if "FLOAT" in column_type else 1e-9


def _floats(value: object) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _floats(item)


def _without_floats(value: object) -> object:
    if isinstance(value, list | tuple | dict):
        return tuple(map(_without_floats, value.items() if isinstance(value, dict) else value))
    return float if isinstance(value, float) else repr(value)


def _describe(con: Connection, relation: str) -> list[Column]:
    return [row[:2] for row in con.execute(f"DESCRIBE FROM {relation}").fetchall()]


def _column_difference(con: Connection, view: str, query: str) -> str | None:
    # As a subquery, so that DuckDB renames repeated names as it does in any view.
    expected, actual = _describe(con, f"({query}\n)"), _describe(con, view)
    return None if expected == actual else _report("other columns", expected, actual)


def _parse(con: Connection, query: str) -> Any:
    return json.loads(str(scalar(con, f"SELECT json_serialize_sql({literal(query)})")))


def _print(con: Connection, statement: Any) -> str:
    return str(scalar(con, f"SELECT json_deserialize_sql({literal(json.dumps(statement))})"))


def _node(statement: Any) -> Any:
    return statement["statements"][0]["node"]


def _modifier(statement: Any, kind: str) -> Any:
    return next((each for each in _node(statement)["modifiers"] if each["type"] == kind), None)


def _only_ties_differ(con: Connection, statement: Any, actual: list[Row], rows: Rows) -> bool:
    """Whether each row of `actual` comes from the run of tied rows that covers its position."""
    start = 0
    if limit := _modifier(statement, "LIMIT_MODIFIER"):
        _node(statement)["modifiers"].remove(limit)
        if limit["offset"]:
            offset = _parse(con, "SELECT 0")
            _node(offset)["select_list"] = [limit["offset"]]
            start = int(str(scalar(con, _print(con, offset))))

    order = _modifier(statement, "ORDER_MODIFIER")
    keys = order["orders"]

    def break_ties(direction: str) -> list[Row]:
        by = ", ".join(f"{i + 1} {direction}" for i in range(len(rows.tolerances)))
        tie_breakers = _modifier(_parse(con, f"SELECT 0 ORDER BY {by}"), "ORDER_MODIFIER")
        order["orders"] = keys + tie_breakers["orders"]
        return fetch(con, _print(con, statement))[1]

    try:
        up, down = break_ties("ASC NULLS LAST"), break_ties("DESC NULLS FIRST")
    except (duckdb.BinderException, duckdb.ParserException):
        return False  # ORDER BY ALL takes no more keys, and has no ties.

    # One run of ties is the reverse of itself in `down`, so it ends where its last row is found.
    first = 0
    while first < min(len(up), start + len(actual)):
        ends = (i + 1 for i in range(first, len(up)) if rows.equal([up[i]], [down[first]]))
        end = next((i for i in ends if rows.equal(up[first:i], down[first:i][::-1])), None)
        if end is None:
            return False
        chosen = actual[max(first - start, 0) : max(end - start, 0)]
        if rows.unmatched(chosen, up[first:end])[0]:
            return False
        first = end
    return True


def _report(what: str, expected: Sequence[Row], actual: Sequence[Row]) -> str:
    lines = [f"- {row}" for row in expected[:8]] + [f"+ {row}" for row in actual[:8]]
    return "\n".join([f"{what} (-query: {len(expected)}, +view: {len(actual)})", *lines])
