"""Parallel simulation runs, their reports and plots, and the demo traffic."""
