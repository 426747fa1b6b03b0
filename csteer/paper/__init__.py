"""What serves only the paper's tables: ablations, benchmarks, and the benchmarks' own scoring."""
