"""The hierarchical click model of `sortucb-plus` and the slot statistics.

    log CTR = ad_effect[class, ad] + position_effect[class, position] + segment_effect[size range]

Position and segment effects are the *shared effects*. An *arm* is a (class, ad) pair.
docs/sortucb-plus.md has the equations.
"""
