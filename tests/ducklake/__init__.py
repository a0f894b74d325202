"""The DuckLake adapter, checked against a DuckDB that the extension is not built for."""
