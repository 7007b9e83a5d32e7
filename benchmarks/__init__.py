"""Benchmarks. `python -m benchmarks --help` lists the suites; docs/performance.md gives the method."""
