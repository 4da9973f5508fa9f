"""Simulated logs for the evaluation tests."""

from benchmarks.simulated_logs import build_log, simulate_decisions


def build_uniform_log(world, decision_count, granularity="cell", seed=0):
    return build_log(world, simulate_decisions(world, "uniform", decision_count, seed), granularity)
