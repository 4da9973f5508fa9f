"""Input limits, as documented in docs/api.md."""

MAX_SIZE = 12
MAX_BODY_BYTES = 8 * 1024 * 1024
MAX_BODY_COMMAS = 200_000
MAX_BATCH_SIZE = 5_000
MAX_ID_LENGTH = 256
MAX_ADS = 20_000
MAX_LOADED_REMOVED_ADS = 500
"""Beyond this, a slot's earliest removed ads are retired: they leave the workers' memory."""
MAX_RETIRED_ADS = 20_000
"""Beyond this, the counters of a slot's earliest retired ads are merged into one sum."""
MAX_CONTEXT_FEATURES = 12
MAX_LAYOUTS = 2_000
MAX_CLASSES = 100
MAX_SLOTS = 10_000
MAX_WINDOW_S = 30 * 86_400
MAX_VALUE = 1e9
MAX_HORIZON = 10**15
MAX_BODY_CONTAINERS = 200_000
"""Counted as opening brackets and braces."""
MAX_UNFINISHED_BODY_BYTES = 128 * 1024 * 1024
"""Per worker, over all connections."""
MAX_SELECT_BATCH_SIZE = 100
MAX_REQUEST_CONTEXT_SIZE = 64
