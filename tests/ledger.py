"""A ledger whose every transaction sums to zero, so that a torn view shows.

Run as a program, it writes and refreshes until it is killed: `python -m tests.ledger FILE SEED`.
"""

import sys
from random import Random

from .support.extension import Connection, connect, refresh, scalar
from .support.oracle import assert_incremental

WRITERS = 3

VIEWS = {
    "balances": "SELECT account, count(*) AS n, sum(amount) AS total FROM entries GROUP BY ALL",
    "branches": """SELECT branch, sum(n) AS n, sum(total) AS total
        FROM balances JOIN accounts USING (account) GROUP BY ALL""",
    "extremes": """SELECT branch, count(amount) AS n, sum(amount) AS total, max(amount) AS largest
        FROM accounts LEFT JOIN entries USING (account) GROUP BY ALL""",
    "copies": "SELECT batch, 1 AS n, amount AS total FROM entries",
}


def create(con: Connection) -> None:
    con.execute(f"""
        CREATE TABLE accounts AS SELECT i AS account, i % 4 AS branch
            FROM range({WRITERS * 10}) _(i);
        CREATE TABLE entries (writer INTEGER, batch BIGINT, account BIGINT, amount BIGINT);
        CREATE TABLE batches (batch BIGINT)""")
    for view, query in VIEWS.items():
        con.execute(f"CREATE MATERIALIZED VIEW {view} AS {query}")


def write(con: Connection, random: Random, writer: int) -> int:
    """Makes one batch of changes in the caller's transaction, to rows that are this writer's."""
    batch, amount = random.getrandbits(60), random.randint(1, 1000)
    source, target = (random.randrange(WRITERS * 10) for _ in range(2))
    con.execute(f"""
        INSERT INTO batches VALUES ({batch});
        INSERT INTO entries VALUES ({writer}, {batch}, {source}, {-amount});
        INSERT INTO entries VALUES ({writer}, {batch}, {target}, {amount})""")
    mine = f"writer = {writer} AND batch % 16 = {random.randrange(16)}"
    con.execute(random.choice([
        f"DELETE FROM entries WHERE {mine}",
        f"UPDATE entries SET amount = -amount, account = {source} WHERE {mine}",
        f"UPDATE accounts SET branch = {amount % 4} WHERE account = {writer * 10 + amount % 10}",
    ]))  # fmt: skip
    return batch


def assert_whole(con: Connection, view: str) -> None:
    """Fails if `view` holds part of a transaction."""
    torn = scalar(con, f"SELECT sum(total) <> 0 OR sum(n) % 2 <> 0 FROM {view}")
    assert not torn, f"{view} holds part of a transaction"


def assert_all_refresh(con: Connection) -> None:
    for view, query in VIEWS.items():
        assert_incremental(con, view, query)


def _work_forever(database: str, seed: str) -> None:
    con, random = connect(database, openivm_refresh_mode="incremental"), Random(seed)
    while True:
        con.begin()
        batch = write(con, random, 0)
        con.commit()
        print(batch, flush=True)
        refresh(con, random.choice(list(VIEWS)))
        print("refreshed", flush=True)
        if random.random() < 0.1:
            con.execute("CHECKPOINT")


if __name__ == "__main__":
    _work_forever(*sys.argv[1:])
