import numpy as np

from policy_core.domain.catalog import NO_LAYOUT_CLASS, Catalog
from policy_core.domain.request import Request
from policy_core.evaluation.dataset import AggregatedLog
from policy_core.evaluation.errors import EstimationError
from policy_core.evaluation.propensity_check import require_consistent_propensities
from policy_core.evaluation.rows import AggregatedRows

BATCH_COUNT = 10


def generate_log(seed, *, has_flat_propensities=False):
    """Sample a log whose policy follows its own rows, with unlogged eligibility and sizes 1 to 3.

    A page is consecutive eligible ads from a sampled offset, so each cell's propensity is exact.
    """
    rng, batches = np.random.default_rng(seed), []
    ad_count, batch_size = rng.choice([4, 30, 1000]), rng.choice([20, 200, 1000])
    max_size, exploration = rng.integers(1, 4), rng.choice([0.01, 0.3, 1.0])
    eligible_share, scores = rng.choice([0.5, 1.0]), rng.lognormal(0, 2, ad_count)
    if has_flat_propensities:
        ad_count, batch_size, exploration, eligible_share = 30, 200, 0.5, 1.0
        scores = rng.lognormal(0, 2, ad_count)
    for _ in range(BATCH_COUNT):
        eligible = rng.permutation(ad_count)[: max(int(ad_count * eligible_share), 3)]
        shares = (1 - exploration) * scores[eligible] / scores[eligible].sum()
        shares += exploration / len(eligible)
        offsets = rng.choice(len(eligible), batch_size, p=shares)
        sizes = rng.integers(1, max_size + 1, batch_size)
        decision, position = (np.arange(max_size) < sizes[:, None]).nonzero()
        ads = eligible[(offsets[decision] + position) % len(eligible)]
        batches.append((ads, sizes[decision], position, max_size / shares[offsets[decision]]))
        scores += np.bincount(eligible[offsets], minlength=ad_count)
    ad, size, position, weight = map(np.concatenate, zip(*batches, strict=True))
    if has_flat_propensities:
        weight[:] = max_size * ad_count
    zeros = np.zeros(len(ad), dtype=np.int64)
    rows = AggregatedRows(
        *(zeros, zeros, zeros > 0, zeros + NO_LAYOUT_CLASS, size, ad[:, None], position[:, None]),
        *(zeros[:, None] > 0, zeros + 1, weight, weight**2, weight, weight),
    )
    catalog = Catalog.from_ad_count(int(ad_count), int(max_size))
    return AggregatedLog(rows, catalog, [Request(max_size=max_size)], [*map(str, range(ad_count))])


def is_rejected(log):
    try:
        require_consistent_propensities(log)
    except EstimationError:
        return True
    return False


def test_fewer_than_one_percent_of_true_logs_are_rejected():
    assert sum(is_rejected(generate_log(seed)) for seed in range(300)) < 3


def test_flat_propensities_of_an_adaptive_policy_are_rejected():
    assert all(is_rejected(generate_log(seed, has_flat_propensities=True)) for seed in range(20))
