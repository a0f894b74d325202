# The one place that states which DuckDB the extension is built for. The Makefile and build.rs read it.
set(DUCKDB_VERSION v2.0.1)
# PRAGMAs and settings need the unstable part of the C API, which ties a build to that one version.
set(EXTENSION_ABI_TYPE C_STRUCT_UNSTABLE)
