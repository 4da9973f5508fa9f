"""Real servers and service processes, shared by the tests and the benchmarks."""
