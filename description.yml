# The entry for DuckDB's community extensions. On submitting it, add `extension.maintainers`, and a
# `repo` section with the GitHub repository and the commit of the release.
extension:
  name: openivm
  description: Incrementally maintained materialized views
  version: 0.1.0
  language: Rust
  build: cargo
  license: MIT
  requires_toolchains: "rust;python3"
  excluded_platforms: "wasm_mvp;wasm_eh;wasm_threads;windows_amd64_mingw;windows_amd64_rtools"

docs:
  hello_world: |
    CREATE TABLE sales (region VARCHAR, amount INTEGER);
    CREATE MATERIALIZED VIEW totals AS SELECT region, sum(amount) AS total FROM sales GROUP BY region;
    INSERT INTO sales VALUES ('north', 10), ('north', 5);
    REFRESH MATERIALIZED VIEW totals;
    FROM totals;
  extended_description: |
    openivm adds `CREATE MATERIALIZED VIEW` to DuckDB. It logs the changes to a view's tables, and a
    refresh applies only their effect, through joins, aggregates, subqueries, set operations and
    windows. A query that cannot be maintained this way is recomputed, and the refresh says why.
    Views are refreshed on demand, on a schedule, or as they are read.
