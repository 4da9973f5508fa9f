"""A line-by-line reference implementation of Algorithm 1, sharing no code with the product."""

from math import inf, log, sqrt


def run_algorithm_1(ad_count, max_size, horizon, get_preferred_page):
    """Yield (phase, page) for each round, and receive the set of clicked ads through `send`.

    The paper does not specify tie-breaking. Ties go to `get_preferred_page()` or to its ads.
    """
    pulls, clicks = [0] * ad_count, [0] * ad_count

    def compute_bound(ad, sign):
        if pulls[ad] == 0:
            return sign * inf
        return clicks[ad] / pulls[ad] + sign * sqrt(2 * log(horizon) / pulls[ad])

    def count_dominators(ad, ads):
        return sum(compute_bound(ad, +1) < compute_bound(other_ad, -1) for other_ad in ads)

    def update_counts(page, clicked_ads):
        for ad in page:
            pulls[ad] += 1
            clicks[ad] += ad in clicked_ads

    survivors = set(range(ad_count))
    while len(survivors) > max_size:
        by_pulls = sorted(survivors, key=lambda ad: (pulls[ad], ad not in get_preferred_page()))
        page = set(by_pulls[:max_size])
        update_counts(page, (yield "elimination", page))
        survivors = {ad for ad in survivors if count_dominators(ad, survivors) < max_size}

    top_ads, order = set(survivors), []
    while len(survivors) >= 2:
        update_counts(top_ads, (yield "sorting", top_ads))
        while len(survivors) >= 2 and (
            worst := [
                ad for ad in survivors if count_dominators(ad, survivors) == len(survivors) - 1
            ]
        ):
            survivors.remove(worst[0])
            order.insert(0, worst[0])
    order = [*survivors, *order]

    pages = [frozenset(order[:size]) for size in range(1, len(order) + 1)]
    page_pulls, rewards = dict.fromkeys(pages, 0), dict.fromkeys(pages, 0)

    def compute_ucb_index(page):
        if page_pulls[page] == 0:
            return inf
        radius = sqrt(2 * len(page) * log(horizon) / page_pulls[page])
        return rewards[page] / page_pulls[page] + radius

    while True:
        page = max(pages, key=lambda page: (compute_ucb_index(page), page == get_preferred_page()))
        rewards[page] += len((yield "ucb", page))
        page_pulls[page] += 1
