"""The benchmarks. `python -m benches --help` lists the suites."""
