"""`cargo xtask card`: the suites and the benchmarks on an NVIDIA card."""
