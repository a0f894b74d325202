"""The comparison that every other Python test relies on can fail, and only when it should."""

import duckdb
import pytest

from .support.oracle import difference, large_difference

TIED = "SELECT name FROM (VALUES (1, 'z'), (2, 'a'), (2, 'b'), (2, 'c'), (3, 'd')) t (k, name)"


def compare(how, held, query):
    con = duckdb.connect()
    con.execute(f"CREATE TABLE v AS {held}")
    return how(con, "v", query)


@pytest.mark.parametrize("how", [difference, large_difference])
@pytest.mark.parametrize(
    ("held", "query", "complaint"),
    [
        ("SELECT unnest([1, 2]) x", "SELECT unnest([2, 1]) x", None),
        ("SELECT 1e0 + 1e-12 x", "SELECT 1e0 x", None),
        ("SELECT [1e0 + 1e-12, 'nan'] x", "SELECT [1e0, 'nan'] x", None),
        ("SELECT unnest([0e0, 'nan', 'inf']) x", "SELECT unnest(['inf', 0e0, 'nan']) x", None),
        ("SELECT 1 x, 2 x_1", "SELECT 1 x, 2 x", None),
        ("SELECT 1e0 + 1e-8 x", "SELECT 1e0 x", "other rows"),
        ("SELECT -1e0 x", "SELECT 1e0 x", "other rows"),
        ("SELECT NULL::DOUBLE x", "SELECT 0e0 x", "other rows"),
        ("SELECT unnest([1, 1, 2]) x", "SELECT unnest([1, 2, 2]) x", "other rows"),
        ("SELECT 'a' COLLATE NOCASE x", "SELECT 'A' COLLATE NOCASE x", "other rows"),
        ("SELECT 1 x", "SELECT 1 y", "other columns"),
        ("SELECT 1 x", "SELECT 1::BIGINT x", "other columns"),
    ],
)
def test_bags(how, held, query, complaint):
    found = compare(how, held, query)
    assert found is None if complaint is None else complaint in found


@pytest.mark.parametrize(
    ("held", "tail", "valid"),
    [
        ("zcbad", "ORDER BY k", True),
        ("zbacd", "ORDER BY k", True),
        ("zabdc", "ORDER BY k", False),
        ("zc", "ORDER BY k LIMIT 2", True),
        ("zb", "ORDER BY k LIMIT 2", True),
        ("bz", "ORDER BY k LIMIT 2", False),
        ("zd", "ORDER BY k LIMIT 2", False),
        ("ab", "ORDER BY k LIMIT 2", False),
        ("z", "ORDER BY k LIMIT 2", False),
        ("zbb", "ORDER BY k LIMIT 3", False),
        ("bd", "ORDER BY k LIMIT 2 OFFSET 3", True),
        ("ab", "ORDER BY k LIMIT 2 OFFSET 3", False),
        ("bacdz", "ORDER BY ALL", False),
    ],
)
def test_order_and_ties(held, tail, valid):
    found = compare(difference, f"SELECT unnest({list(held)}) AS name", f"{TIED} {tail}")
    assert (found is None) == valid
