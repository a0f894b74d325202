"""State is chosen from statistics: stored where it spares a scan, and only there."""

import pytest

from tests.support.extension import connect

TABLES = """
    CREATE TABLE products AS SELECT i AS product, i % 50 AS kind FROM range(50000) r(i);
    CREATE TABLE items AS
    SELECT i // 4 AS basket, (hash(i) % 50000)::BIGINT AS product FROM range(400000) r(i);
"""


@pytest.mark.parametrize(
    ("query", "state_tables"),
    [
        ("SELECT count(*) FROM items JOIN products USING (product) WHERE kind = 7", 2),
        ("SELECT count(*) FROM items JOIN products USING (product) WHERE kind > 7", 1),
        ("SELECT count(*) FROM products p SEMI JOIN items i ON i.product = p.product", 2),
        ("SELECT count(*) FROM products p SEMI JOIN items i ON i.basket = p.product", 1),
    ],
)
def test_state_follows_statistics(query, state_tables):
    with connect() as con:
        con.execute(TABLES)
        con.execute(f"CREATE MATERIALIZED VIEW v AS {query}")
        explained = con.execute("PRAGMA refresh_explain('v')").fetchall()
    assert str(explained).count("state in") == state_tables
