"""One module a library. Each runs in that library's own environment; see `benchmarks.worker`."""
