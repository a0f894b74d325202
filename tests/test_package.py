"""The wheel, installed outside the checkout, and its use from Python, SQLAlchemy and dbt."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import duckdb
import pytest

from .support.extension import EXTENSION, ROOT, connect, program, scalar
from .support.oracle import assert_current
from .test_docs import blocks

UNSIGNED = "SELECT current_setting('allow_unsigned_extensions')"
MAIN_JOB = """
    SET openivm_refresh_mode = 'incremental';
    CREATE TABLE t AS FROM range(4) _(x);
    CREATE MATERIALIZED VIEW v AS SELECT sum(x) FROM t;
    INSERT INTO t VALUES (10);
    REFRESH MATERIALIZED VIEW v INCREMENTAL;
    FROM v"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder, with an awkward name, into which a wheel of the extension has been installed."""
    dist, site = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("site") / "it's here"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    build = [*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", dist, ROOT]
    subprocess.run(build, env={**os.environ, "OPENIVM_EXTENSION": str(EXTENSION)}, check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *dist.iterdir()], check=True)
    return site


@pytest.fixture
def openivm(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    import openivm

    return openivm


def test_the_wheel_pins_duckdb_and_carries_the_extension(openivm, site):
    [metadata] = site.glob("openivm-*.dist-info/METADATA")
    assert f"Requires-Dist: duckdb=={duckdb.__version__}\n" in metadata.read_text()
    assert Path(openivm.extension_path()).is_relative_to(site)


def test_one_version_everywhere(con):
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    loaded = "SELECT extension_version FROM duckdb_extensions() WHERE extension_name = 'openivm'"
    assert scalar(con, loaded).removeprefix("v") == version
    assert f"version: {version}\n" in (ROOT / "description.yml").read_text()
    assert f"## {version}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"allow_unsigned_extensions": "true"},
        {"Allow_Unsigned_Extensions": False, "threads": 1},
        {"enable_external_access": False},
        {"disabled_filesystems": "LocalFileSystem"},
        {"lock_configuration": True, "enable_external_access": "false"},
    ],
    ids=str,
)
def test_connect_keeps_the_settings_that_it_is_given(openivm, config):
    settings = """SELECT name, value FROM duckdb_settings() WHERE name IN (
        'threads', 'allow_unsigned_extensions', 'enable_external_access', 'lock_configuration'
    ) ORDER BY name"""
    given = dict(config)
    with openivm.connect(":memory:twice", config=config) as con:
        assert type(con) is duckdb.DuckDBPyConnection
        assert config == given
        stock = duckdb.connect(config={k: v for k, v in given.items() if "filesystems" not in k})
        assert con.execute(settings).fetchall() == stock.execute(settings).fetchall()
        con.execute("CREATE TABLE t AS SELECT 1 AS x; CREATE MATERIALIZED VIEW v AS FROM t")
        with openivm.connect(":memory:twice", config=config) as second:
            second.execute("UPDATE t SET x = 2; REFRESH MATERIALIZED VIEW v")
        assert scalar(con, "FROM v") == 2


def test_connect_read_only(openivm, database):
    with openivm.connect(database) as con:
        assert scalar(con, MAIN_JOB) == 16
    with openivm.connect(database=database, read_only=True) as con:
        assert len(con.execute("PRAGMA materialized_views").fetchall()) == 1
        with pytest.raises(duckdb.Error, match="read-only"):
            con.execute("DELETE FROM t")


@pytest.mark.parametrize(("flags", "unsigned"), [([], "false"), (["-unsigned"], "true")])
def test_the_command(openivm, site, database, flags, unsigned):
    command = [site / "bin/openivm", *flags, database, "-csv", "-noheader"]
    printed = subprocess.check_output([*command, "-c", f"{MAIN_JOB}; {UNSIGNED}"], text=True)
    assert printed.split()[-2:] == ["16", unsigned]
    assert subprocess.check_output(command, input="FROM v;", text=True) == "16\n"
    assert subprocess.run([*command, "-c", "FROM missing"], capture_output=True).returncode == 1


def test_the_python_examples_of_the_manual(openivm, tmp_path):
    script = "\n".join(blocks(ROOT / "docs/python.md", "python"))
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["[('north', 15)]", "[('north', 22)]"]


def test_sqlalchemy_which_always_holds_a_transaction(openivm, database):
    from sqlalchemy import create_engine, text

    engine = create_engine(
        f"duckdb:///{database}",
        connect_args={"config": {"allow_unsigned_extensions": True}},
    )
    with engine.connect() as con:
        con.connection.load_extension(openivm.extension_path())
        con.execute(text("CREATE TABLE t (id INTEGER PRIMARY KEY, x INTEGER)"))
        con.execute(text("CREATE MATERIALIZED VIEW v AS SELECT sum(x) FROM t"))
        con.commit()
        upsert = text("INSERT OR REPLACE INTO t VALUES (:id, :x)")
        con.execute(upsert, [{"id": 1, "x": 1}, {"id": 2, "x": 2}, {"id": 1, "x": 5}])
        con.commit()
        for end in (con.rollback, con.commit):
            assert con.scalar(text("FROM v")) is None
            done = con.execute(text("REFRESH MATERIALIZED VIEW v INCREMENTAL")).one()
            assert (done.method, con.scalar(text("FROM v"))) == ("incremental", 7)
            end()
        assert con.scalar(text("FROM v")) == 7
    engine.dispose()


def test_dbt(openivm, tmp_path):
    project = Path(shutil.copytree(ROOT / "examples/dbt", tmp_path / "shop"))
    with (project / "profiles.yml").open("a") as profile:
        profile.write("      settings: {openivm_refresh_mode: incremental}\n")

    def dbt(*arguments):
        """Runs dbt and checks the views. Gives the upper one's rows and the lower one's log."""
        subprocess.run([program("dbt"), *arguments], cwd=project, check=True)
        nodes = json.loads((project / "target/manifest.json").read_text())["nodes"]
        with connect(project / "shop.duckdb") as con:
            for view in ("customer_totals", "best_customers"):
                assert_current(con, view, nodes[f"model.shop.{view}"]["compiled_code"])
            rows = con.execute("FROM best_customers ORDER BY ALL").fetchall()
        results = json.loads((project / "target/run_results.json").read_text())["results"]
        [lower] = [each for each in results if each["unique_id"] == "model.shop.customer_totals"]
        return rows, lower["message"]

    def edit(file, old, new):
        (project / file).write_text((project / file).read_text().replace(old, new))

    assert dbt("build") == ([("c2", 75)], "created: incremental")

    with (project / "seeds/order_events.csv").open("a") as events:
        events.write("5,4,c1,paid,10\n6,2,c2,refunded,75\n")
    assert dbt("build") == ([("c1", 80)], "refreshed: incremental")

    edit("models/customer_totals.sql", "status = 'paid'", "status <> 'open' -- or 'refunded'")
    edit(
        "models/best_customers.sql",
        "'materialized_view'",
        "'materialized_view', meta={'refresh': 'on read'}",
    )
    assert dbt("run") == ([("c1", 80), ("c2", 75)], "created: incremental")

    with (project / "seeds/order_events.csv").open("a") as events:
        events.write("7,1,c1,open,40\n")
    assert dbt("build") == ([("c2", 75)], "refreshed: incremental")
    assert dbt("build", "--full-refresh") == ([("c2", 75)], "created: incremental")
