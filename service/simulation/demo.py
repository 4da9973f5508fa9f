"""The demo's simulated ad server, which calls the service through `sortucb_client`."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from random import Random
from statistics import mode
from typing import Any

from rich.console import Console
from rich.progress import track
from rich.table import Table

from service.simulation.demo_slots import DemoContext, DemoSlot, create_demo_slots
from sortucb_client import ApiError, Client, FeedbackFields, NoResponseError

_STEP_COUNT, _SHADOW_STEP_COUNT = 240, 20
_MIN_STEP_DURATION_S = 0.125
"""Plans and reports are refreshed within a share of wall time, so traffic is rate-limited."""
_TREATMENT_SHARE = 0.5
_RECENT_PAGE_COUNT = 2000


class _SlotTraffic:
    """Sends one slot's requests and clicks, and records the policy's recent pages."""

    def __init__(self, slot: DemoSlot, client: Client, console: Console) -> None:
        self.slot, self._client, self._console = slot, client, console
        self._rng, self._page_count = Random(), 0
        self._printed_phases: set[str | None] = {None}
        self._recent_pages: deque[tuple[DemoContext, tuple[str, ...]]] = deque(
            maxlen=_RECENT_PAGE_COUNT
        )

    def send_batch(self) -> None:
        """Request `batch_size` pages, and report clicks at the true CTRs."""
        requests = [self.slot.create_request(self._rng) for _ in range(self.slot.batch_size)]
        events: list[FeedbackFields] = []
        for request, page in zip(requests, self._client.select_batch(requests), strict=True):
            if isinstance(page, ApiError):
                raise page
            if page.decision_id is None:
                raise NoResponseError("/select/batch returned a fallback page")
            self._page_count += 1
            self._print_new_phase(page.phase)
            context = request.get("context") or {}
            if page.experiment_group != "control":
                self._recent_pages.append((context, tuple(page.ads)))
            ad_ctrs = zip(page.ads, self.slot.compute_ctrs(page.ads, context), strict=True)
            if clicked := [ad for ad, ctr in ad_ctrs if self._rng.random() < ctr]:
                events.append({"decision_id": page.decision_id, "clicked": clicked})
        self._client.record_feedback_batch(events)

    def start_experiment(self) -> None:
        self._client.patch_slot(self.slot.name, treatment_share=_TREATMENT_SHARE)
        self._console.print(
            f"{self.slot.name}: [bold]A/B test[/] at {_TREATMENT_SHARE:.0%}, "
            f"after {self._page_count:,} pages in shadow mode"
        )

    def print_results(self) -> None:
        stats = self._client.get_stats(self.slot.name)
        title = f"{self.slot.name}: {stats['policy']} after {stats['decisions']:,} pages"
        table = Table("", "page", "true value", title=title, title_justify="left", min_width=78)
        for label, context in self.slot.reported_contexts.items():
            for kind, ads in self._collect_pages(context).items():
                value = f"{self.slot.compute_revenue(ads, context):.3f}" if ads else ""
                table.add_row(f"{label} {kind}".strip(), " ".join(ads) or "too few clicks", value)
            table.add_section()
        self._console.print(table)
        if self.slot.baseline:
            self._console.print(_describe_experiment(stats["experiment"]), "\n", soft_wrap=True)

    def _collect_pages(self, context: Mapping[str, str]) -> dict[str, list[str]]:
        recent_pages = [ads for sent, ads in self._recent_pages if context.items() <= sent.items()]
        pages = {
            "optimal": list(self.slot.find_best_page(context)),
            "learned": self._client.get_stats(self.slot.name, context=context)["best_page"],
            "most served": list(mode(recent_pages)),
        }
        return pages | ({"baseline": list(self.slot.baseline)} if self.slot.baseline else {})

    def _print_new_phase(self, phase: str | None) -> None:
        if phase not in self._printed_phases:
            self._printed_phases.add(phase)
            self._console.print(
                f"{self.slot.name}: phase [bold]{phase}[/] from page {self._page_count:,}"
            )


def run_demo_traffic(url: str) -> None:
    """Create the demo slots at `url`, send their traffic, and print the learned pages."""
    console = Console(highlight=False)
    console.print(f"Dashboard: {url}/", soft_wrap=True)
    # After SIGINT the service stops first. The client's outage warning and error are expected.
    logging.getLogger("sortucb_client").disabled = True
    with suppress(NoResponseError), Client(url, select_timeout_s=60) as client:
        traffic_sources = [_SlotTraffic(slot, client, console) for slot in create_demo_slots()]
        for traffic in traffic_sources:
            client.put_slot(traffic.slot.name, **traffic.slot.definition)
        for step in track(range(_STEP_COUNT), "Sending traffic", console=console):
            deadline = time.monotonic() + _MIN_STEP_DURATION_S
            for traffic in traffic_sources:
                if step == _SHADOW_STEP_COUNT and traffic.slot.baseline:
                    traffic.start_experiment()
                traffic.send_batch()
            time.sleep(max(0.0, deadline - time.monotonic()))
        for traffic in reversed(traffic_sources):
            traffic.print_results()
        console.print(f"Still serving {url}/ (API at /docs). Ctrl-C stops it.", soft_wrap=True)


def _describe_experiment(experiment: Mapping[str, Any]) -> str:
    verdict, lift = experiment["verdict"].replace("_", " "), experiment["lift"]
    text = f"Verdict against the baseline (the top three ads overall): [bold]{verdict}[/]."
    if lift is None:
        return text
    value, low, high = (f"{lift[bound]:+.0%}" for bound in ("value", "low", "high"))
    return f"{text}\nRevenue per request: {value} (95% interval {low} to {high})."
