"""The algorithms of sortucb: no I/O, no clock and no global random state."""
