"""Stores and repositories. They persist values and sum counters; service.domain has the rules."""
