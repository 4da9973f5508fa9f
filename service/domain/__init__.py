"""Slots, decisions and counters: immutable values and pure functions."""
