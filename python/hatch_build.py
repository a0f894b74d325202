"""Builds the extension into the wheel, and pins the DuckDB release that it is built for."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

EXTENSION = "openivm.duckdb_extension"


class PinDuckDB(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        config = Path(self.root, "extension_config.cmake").read_text()
        [version] = re.findall(r"set\(DUCKDB_VERSION v([\d.]+)\)", config)
        metadata["dependencies"] = [f"duckdb=={version}", f"duckdb-cli=={version}"]


class BuildExtension(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        extension = os.environ.get("OPENIVM_EXTENSION")
        if extension is None:
            subprocess.run(["make", "release"], cwd=self.root, check=True)
            extension = f"build/release/{EXTENSION}"
        build_data["force_include"][extension] = f"openivm/{EXTENSION}"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + re.sub(r"\W", "_", sysconfig.get_platform())
