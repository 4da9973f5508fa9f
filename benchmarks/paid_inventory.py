"""Revenue over HTTP with bids and predicted CTRs, against the top two by bid times prediction.

python -m benchmarks.paid_inventory [--requests N] [--seeds N]

Each seed draws 20 ads with CTRs near 5% on pages of up to 4. A request has 12 of them, with
log-normal bids. An ad's true CTR varies by request, and the prediction sees that, with a fixed
log-normal bias for each ad. Revenue is the expectation for the pages served.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import numpy as np
import typer

from benchmarks.regret_tables import print_header, print_row
from policy_core.numeric.arrays import Floats, Ints
from tests.harness.service import ServiceProcess, StoreLocations

type PredictionKind = Literal["biased", "noise", "none"]

AD_COUNT, CANDIDATE_COUNT, BATCH_SIZE = 20, 12, 20
SIZE_MULTIPLIERS = np.array([1.0, 0.75, 0.5, 0.36])
BID_SCALE = np.log(1.6)
AD_SCALE, BIAS_SCALE, REQUEST_SCALE, NOISE_SCALE = 0.4, 0.3, 0.2, 0.5


class Auction(NamedTuple):
    ads: Ints  # [candidates]
    bids: Floats  # [candidates]
    ctrs: Floats  # [candidates], true, on a page of one ad
    predictions: Floats  # [candidates]


def compute_revenue(scores: Floats, page: Ints) -> float:
    """`scores` is bid times CTR at size 1, by candidate."""
    return float(scores[page].sum() * SIZE_MULTIPLIERS[len(page) - 1])


class AuctionTraffic:
    """One seed's ads, and the requests for them."""

    def __init__(self, kind: PredictionKind, seed: int) -> None:
        self._kind = kind
        self._rng, self._click_rng = np.random.default_rng(seed).spawn(2)
        self._mean_ctrs = 0.05 * self._rng.lognormal(0, AD_SCALE, AD_COUNT)
        self._biases = self._rng.lognormal(0, BIAS_SCALE, AD_COUNT)

    def sample_auction(self) -> Auction:
        ads = self._rng.choice(AD_COUNT, CANDIDATE_COUNT, replace=False)
        scales = [BID_SCALE, REQUEST_SCALE, NOISE_SCALE]
        bids, variation, noise = self._rng.lognormal(0, scales, (len(ads), 3)).T
        # Only an informative prediction can see a request's variation, so the others have none.
        if self._kind == "biased":
            ctrs = self._mean_ctrs[ads] * variation
            return Auction(ads, bids, ctrs, (ctrs * self._biases[ads]).clip(max=1))
        return Auction(ads, bids, self._mean_ctrs[ads], (0.05 * noise).clip(max=1))

    def build_candidates(self, auction: Auction) -> list[dict[str, Any]]:
        columns = auction.ads.tolist(), auction.bids.tolist(), auction.predictions.tolist()
        return [
            {"id": str(ad), "value": bid, "predicted_ctr": None if self._kind == "none" else ctr}
            for ad, bid, ctr in zip(*columns, strict=True)
        ]

    def sample_clicks(self, auction: Auction, page: Ints) -> list[str]:
        ctrs = auction.ctrs[page] * SIZE_MULTIPLIERS[len(page) - 1]
        return list(map(str, auction.ads[page[self._click_rng.random(len(page)) < ctrs]]))


def run_traffic(service: Any, kind: PredictionKind, request_count: int, seed: int) -> Floats:
    """Return [requests, 3]: the revenue of the best page, of ours, and of the top two."""
    slot, traffic, revenues = f"{kind}-{seed}", AuctionTraffic(kind, seed), []
    service.put_slot(slot, ads=list(map(str, range(AD_COUNT))), max_size=len(SIZE_MULTIPLIERS))
    for _ in range(request_count // BATCH_SIZE):
        auctions, feedback = [traffic.sample_auction() for _ in range(BATCH_SIZE)], []
        items = [
            {"slot": slot, "candidates": traffic.build_candidates(auction)} for auction in auctions
        ]
        results = service.http.post("/select/batch", json={"items": items}).json()["results"]
        for auction, result in zip(auctions, results, strict=True):
            page = np.array([auction.ads.tolist().index(int(name)) for name in result["ads"]])
            if clicked := traffic.sample_clicks(auction, page):
                feedback.append({"decision_id": result["decision_id"], "clicked": clicked})
            scores, top_two = (
                auction.bids * auction.ctrs,
                np.argsort(-auction.bids * auction.predictions)[:2],
            )
            best = (
                np.sort(scores)[::-1].cumsum()[: len(SIZE_MULTIPLIERS)] * SIZE_MULTIPLIERS
            ).max()
            revenues.append((best, compute_revenue(scores, page), compute_revenue(scores, top_two)))
        service.http.post("/feedback/batch", json={"items": feedback}).raise_for_status()
    return np.array(revenues)


def main(requests: int = 20_000, seeds: int = 3) -> None:
    kinds: list[PredictionKind] = ["biased", "noise", "none"]
    print_header(
        "Prediction", "Share of the best revenue", "In the last quarter", "Top two", "Regret"
    )
    with TemporaryDirectory() as directory:
        service = ServiceProcess(StoreLocations(Path(directory)))
        try:
            for kind in kinds:
                runs = np.mean(
                    [run_traffic(service, kind, requests, seed) for seed in range(seeds)], 0
                )
                best, served, top_two = runs.sum(axis=0)
                late_best, late_served, _ = runs[-requests // 4 :].sum(axis=0)
                shares = served / best, late_served / late_best, top_two / best
                cells = [f"{share:.1%}" for share in shares]
                print_row(kind, *cells[:2], cells[2] * (kind != "none"), f"{best - served:,.0f}")
        finally:
            service.close()


if __name__ == "__main__":
    typer.run(main)
