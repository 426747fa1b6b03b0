"""Published training sets and benchmarks."""
