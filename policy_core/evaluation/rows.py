"""Log rows, aggregated into groups that differ only in their propensities."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from policy_core.domain.catalog import NO_AD, Catalog
from policy_core.evaluation.limits import MAX_POSITIONS
from policy_core.numeric.arrays import Bools, Floats, Ints

_PLACEMENT_KEY_BITS = 22
_HASH_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=MAX_POSITIONS) | 1


def encode_placement_key(page_class: Ints | int, size: Ints | int, position: Ints) -> Ints:
    """Pack (class, size, position). External logs may have larger pages than a cell key holds."""
    return np.asarray(page_class << 14 | size << 7 | position, dtype=np.int64)


def encode_ad_placement_key(ad: Ints, placement_key: Ints) -> Ints:
    return ad << _PLACEMENT_KEY_BITS | placement_key


def hash_pages(ads: Ints) -> Ints:  # [pages, width] -> [pages]
    """Return a 64-bit hash of each page that is independent of its `NO_AD` padding."""
    return np.asarray((ads - NO_AD) @ _HASH_MULTIPLIERS[: ads.shape[1]])


@dataclass(frozen=True, eq=False)
class AggregatedRows:
    """By cell, a row is an impression and the width is 1. By page, a row is a decision."""

    request_index: Ints  # [groups], into `AggregatedLog.requests`
    bucket: Ints  # [groups]
    is_uniform: Bools  # [groups], sampled by the holdout or the uniform policy
    page_class: Ints  # [groups]
    size: Ints  # [groups]
    ad: Ints  # [groups, width], padded with NO_AD
    position: Ints  # [groups, width], zero-based
    click: Bools  # [groups, width]
    row_count: Ints  # [groups]
    inverse_propensity_sum: Floats  # [groups]
    inverse_propensity_square_sum: Floats  # [groups]
    min_inverse_propensity: Floats  # [groups]
    max_inverse_propensity: Floats  # [groups]
    click_value: Floats | None = None  # [groups, width], 0 without a click
    """The logged values. Without them, a click has its ad's value in the catalog."""

    def __len__(self) -> int:
        return len(self.row_count)

    def __getitem__(self, index: Ints | Bools | slice) -> AggregatedRows:
        columns = {column.name: getattr(self, column.name) for column in fields(self)}
        return AggregatedRows(
            **{name: values[index] for name, values in columns.items() if values is not None}
        )

    @cached_property
    def has_ad(self) -> Bools:  # [groups, width]
        return np.asarray(self.ad != NO_AD)

    @cached_property
    def placement_key(self) -> Ints:  # [groups, width]
        return encode_placement_key(self.page_class[:, None], self.size[:, None], self.position)

    @cached_property
    def decision_fraction(self) -> Floats:  # [groups]
        """The fraction of a decision that one row represents."""
        return np.asarray(np.maximum(self.has_ad.sum(axis=1), 1) / np.maximum(self.size, 1))

    @cached_property
    def decision_count(self) -> Floats:  # [groups]
        return np.asarray(self.row_count * self.decision_fraction)

    def compute_gross_rewards(self, catalog: Catalog) -> Floats:  # [groups]
        """Return the total value of the clicks in one row of each group."""
        return np.asarray((self.click * self.get_click_values(catalog)).sum(axis=1))

    def get_click_values(self, catalog: Catalog) -> Floats:  # [groups, width]
        return catalog.values[self.ad] if self.click_value is None else self.click_value

    def assign_random_buckets(self, bucket_count: int, rng: Generator) -> AggregatedRows:
        """Split groups without decision ids into buckets; rows get their group's mean weight."""
        bucket_sizes = rng.multinomial(self.row_count, [1 / bucket_count] * bucket_count)
        group, bucket = bucket_sizes.nonzero()
        rows, row_count = self[group], bucket_sizes[group, bucket]
        fraction = row_count / rows.row_count
        return replace(
            rows,
            bucket=bucket,
            row_count=row_count,
            inverse_propensity_sum=rows.inverse_propensity_sum * fraction,
            inverse_propensity_square_sum=rows.inverse_propensity_square_sum * fraction,
        )

    def replace_inverse_propensities(self, inverse_propensity: Floats) -> AggregatedRows:
        """Give every row of group `i` the inverse propensity `inverse_propensity[i]`."""
        return replace(
            self,
            inverse_propensity_sum=self.row_count * inverse_propensity,
            inverse_propensity_square_sum=self.row_count * inverse_propensity**2,
            min_inverse_propensity=inverse_propensity,
            max_inverse_propensity=inverse_propensity,
        )
