"""What a suite is given, and what it gives back."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import duckdb

from tests.support.tpc import DATA


@dataclass(frozen=True)
class Options:
    """The command line. None stands for the suite's own default."""

    scale: float | None = None
    rounds: int | None = None
    queries: list[str] | None = None
    percents: list[float] | None = None
    query_folder: Path | None = None
    client: str = "python"
    settings: Mapping[str, object] = field(default_factory=dict)
    data: Path = DATA
    output: Path = DATA.parent / "bench"


@dataclass(frozen=True)
class Figure:
    """A headline ratio and its target."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        text = f"{self.name}: {self.value:.2f}x"
        if self.at_least is not None:
            met, target = self.value >= self.at_least, f"at least {self.at_least:g}x"
        elif self.at_most is not None:
            met, target = self.value <= self.at_most, f"at most {self.at_most:g}x"
        else:
            return text
        return f"{text} (target {target}: {'met' if met else 'MISSED'})"


@dataclass(frozen=True)
class Report:
    title: str
    table: Sequence[Mapping[str, object]]
    figures: Sequence[Figure]

    def __str__(self) -> str:
        def cell(value: object) -> str:
            if isinstance(value, float):
                return f"{value:.3f}" if value < 1 else f"{value:.1f}"
            return str(value)

        rows = [list(self.table[0]), *([cell(v) for v in row.values()] for row in self.table)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = ["| " + " | ".join(map(str.rjust, row, widths)) + " |" for row in rows]
        return "\n".join([self.title, "", *lines, "", *map(str, self.figures), ""])

    def save(self, path: Path, options: Options) -> None:
        machine = {
            "duckdb": duckdb.__version__,
            "platform": platform.platform(),
            "cores": os.cpu_count(),
        }
        document = {**asdict(self), "options": asdict(options), "machine": machine}
        path.write_text(json.dumps(document, indent=1, default=str) + "\n")
