"""Every ```sql block of the manual runs: a page's blocks in order, in one session of the CLI."""

import re
import subprocess

import pytest

from .support.extension import LOAD, ROOT, program


def blocks(page, language):
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", page.read_text())


PAGES = [page for page in [*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")] if blocks(page, "sql")]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_sql_blocks(page, tmp_path):
    command = [
        program("duckdb"),
        "-unsigned",
        "-no-init",
        "-bail",
        "-echo",
        "-cmd",
        LOAD,
        "docs.db",
    ]
    script = "\n;\n".join(blocks(page, "sql"))
    done = subprocess.run(command, input=script, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
