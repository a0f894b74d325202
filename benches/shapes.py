"""Views over TPC-H's tables that cover every strategy, and changes of any size to those tables."""

# The constants of the cost model were fitted on these.
FITTED = {
    "few_groups": """
        SELECT l_returnflag, l_linestatus, sum(l_quantity) AS quantity, count(*) AS lines,
            sum(l_extendedprice * (1 - l_discount)) AS revenue
        FROM lineitem WHERE l_shipdate < DATE '1998-09-01' GROUP BY ALL""",
    "filter": """
        SELECT o_orderkey, o_custkey, o_totalprice FROM orders WHERE o_orderstatus = 'F'""",
    "three_tables": """
        SELECT c_nationkey, sum(l_extendedprice) AS revenue
        FROM customer JOIN orders ON c_custkey = o_custkey JOIN lineitem ON o_orderkey = l_orderkey
        GROUP BY ALL""",
    "many_groups": """
        SELECT l_orderkey, sum(l_quantity) AS quantity FROM lineitem GROUP BY ALL""",
    "distinct": "SELECT DISTINCT o_custkey, o_orderstatus FROM orders",
    "extremes": """
        SELECT o_custkey, min(o_totalprice) AS least, max(o_orderdate) AS latest
        FROM orders GROUP BY ALL""",
    "running_total": """
        SELECT o_orderkey, sum(o_totalprice) OVER (PARTITION BY o_custkey ORDER BY o_orderkey) AS s
        FROM orders WHERE o_orderpriority = '1-URGENT'""",
    "top_three": """
        SELECT o_clerk, o_orderkey, o_totalprice FROM orders
        QUALIFY row_number() OVER (PARTITION BY o_clerk ORDER BY o_totalprice, o_orderkey) <= 3""",
    "semi_join": """
        SELECT o_orderpriority, count(*) AS orders FROM orders
        WHERE EXISTS (FROM lineitem WHERE l_orderkey = o_orderkey AND l_commitdate > l_receiptdate)
        GROUP BY ALL""",
    "anti_join": """
        SELECT c_custkey, c_acctbal FROM customer
        WHERE NOT EXISTS (FROM orders WHERE o_custkey = c_custkey AND o_totalprice > 200000)""",
}

# These had no part in that, and the figures are taken over them.
HELD_OUT = {
    "one_sum": """
        SELECT sum(l_extendedprice * l_discount) AS revenue FROM lineitem WHERE l_quantity < 24""",
    "five_tables": """
        SELECT n_name, year(o_orderdate) AS year, sum(l_extendedprice) AS revenue
        FROM lineitem JOIN orders ON l_orderkey = o_orderkey JOIN supplier ON l_suppkey = s_suppkey
        JOIN nation ON s_nationkey = n_nationkey JOIN part ON l_partkey = p_partkey
        WHERE p_size < 20 GROUP BY ALL""",
    "joined_rows": """
        SELECT o_orderkey, o_totalprice, c_name, c_nationkey
        FROM orders JOIN customer ON o_custkey = c_custkey WHERE c_mktsegment = 'BUILDING'""",
    "count_distinct": """
        SELECT o_orderpriority, count(DISTINCT o_custkey) AS customers FROM orders GROUP BY ALL""",
    "not_exists": """
        SELECT o_orderstatus, sum(o_totalprice) AS total FROM orders
        WHERE NOT EXISTS (FROM lineitem WHERE l_orderkey = o_orderkey AND l_quantity > 25)
        GROUP BY ALL""",
    "full_join": """
        SELECT c_nationkey, count(o_orderkey) AS orders, count(c_custkey) AS matched
        FROM customer FULL JOIN orders ON c_custkey = o_custkey GROUP BY ALL""",
    "median": """
        SELECT o_custkey, quantile_disc(o_totalprice, 0.5) AS price FROM orders GROUP BY ALL""",
    "latest": """
        SELECT o_custkey, o_orderkey, o_orderdate FROM orders QUALIFY
        row_number() OVER (PARTITION BY o_custkey ORDER BY o_orderdate DESC, o_orderkey) = 1""",
    "rank": """
        SELECT c_custkey, percent_rank() OVER (PARTITION BY c_nationkey ORDER BY c_acctbal) AS place
        FROM customer""",
}

# These leave the model no choice, except for the last, which makes `clock_below` write differences.
OTHERS = {
    "clock": "SELECT count(*) AS orders FROM orders WHERE o_orderdate < current_date",
    "clock_below": """
        SELECT o_orderdate, count(*) AS orders FROM orders
        WHERE o_orderdate < current_date GROUP BY ALL""",
    "above": "SELECT year(o_orderdate) AS year, sum(orders) AS orders FROM clock_below GROUP BY 1",
}

ALL = FITTED | HELD_OUT | OTHERS

_KEYS = {"orders": "o_orderkey", "lineitem": "l_orderkey"}


class Changes:
    """Changes whose size is a share of the orders at the start. Lines follow their orders."""

    def __init__(self, scale: float, with_lines: bool) -> None:
        # Order keys are spread evenly, 8 in every 32, above `oldest` and up to `newest`.
        self.span = self.newest = round(6_000_000 * scale)
        self.oldest = 0
        self.keys = _KEYS if with_lines else {"orders": _KEYS["orders"]}

    def _width(self, share: float) -> int:
        return 32 * max(1, round(self.span * share / 32))

    def insert(self, share: float) -> list[str]:
        """Copies of the oldest orders arrive under new keys."""
        width, shift = self._width(share), self.newest - self.oldest
        self.newest += width
        return [
            f"INSERT INTO {table} SELECT * REPLACE ({key} + {shift} AS {key}) FROM {table} "
            f"WHERE {key} <= {self.oldest + width}"
            for table, key in self.keys.items()
        ]

    def mixed(self, share: float) -> list[str]:
        """The oldest orders leave, a tenth as many arrive, and that share of customers changes."""
        arrivals = self.insert(share / 10)
        self.oldest += self._width(share)
        return [
            *arrivals,
            *(f"DELETE FROM {t} WHERE {key} <= {self.oldest}" for t, key in self.keys.items()),
            "UPDATE customer SET c_acctbal = c_acctbal + 1, c_nationkey = (c_nationkey + 1) % 25 "
            f"WHERE hash(c_custkey, {self.oldest}) % 100000 < {share * 100000}",
        ]
