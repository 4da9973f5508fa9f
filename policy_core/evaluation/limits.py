"""Size limits of an aggregated log."""

BUCKET_COUNT = 32
"""Decisions are assigned at random to buckets, for cross-fitting folds and variance estimates."""
MAX_POSITIONS = 100
MAX_POLICY_ADS = 200_000
"""The largest catalog on which a policy runs or the CTR model is fitted."""
