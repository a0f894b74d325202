import pytest

from .support.extension import connect


def pytest_addoption(parser):
    parser.addoption("--kill-rounds", type=int, default=10, help="how often to kill -9 a process")
    parser.addoption("--stress-seeds", type=int, default=2, help="runs of each stress test")


def pytest_generate_tests(metafunc):
    if "stress_seed" in metafunc.fixturenames:
        metafunc.parametrize("stress_seed", range(metafunc.config.getoption("--stress-seeds")))


@pytest.fixture
def database(tmp_path):
    return tmp_path / "test.duckdb"


@pytest.fixture
def con(database):
    """A connection to a new database file that never recomputes a view to save time."""
    with connect(database, openivm_refresh_mode="incremental") as con:
        yield con
