"""Simulated traffic with known click-through rates, for measuring a policy's regret."""

from policy_core.simulation.environment import World
from policy_core.simulation.run import Conditions, Run, WarmStart
from policy_core.simulation.scenario import Scenario
from policy_core.simulation.simulator import simulate
from policy_core.simulation.traffic import Batch

__all__ = ["Batch", "Conditions", "Run", "Scenario", "WarmStart", "World", "simulate"]
