"""Offline evaluation on logged decisions.

`dataset` holds the aggregated log. `off_policy` estimates the value of a fixed target policy,
`replay` runs a learning policy on the log, and `diagnosis` reports CTR by size and position.
"""
