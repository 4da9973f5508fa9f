"""An HTTP client that acts as an ad server and keeps reference counts."""

import http.client
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from threading import Event, Lock

from tests.harness.waiting import wait_until

CELL_COUNTS_QUERY = """
SELECT ads.name, size, sum(impressions), sum(clicks)
FROM daily_counts JOIN ads USING (slot_id, ad) JOIN slots ON slots.id = slot_id
WHERE slots.name = :slot GROUP BY 1, 2 HAVING sum(impressions) > 0
"""
DECISIONS_QUERY = """
SELECT ads, clicked FROM decisions JOIN slots ON slots.id = slot_id WHERE slots.name = :slot
"""
# Pseudo-statuses of requests that got no HTTP response.
REFUSED, INTERRUPTED = "refused", "interrupted"


class AdServerClient:
    """Distributes its connections over `services`, and retries feedback until it gets a 200."""

    def __init__(
        self, services, slot, get_click_rates=lambda ads: [0.3] * len(ads), accept_degraded=True
    ):
        self.services, self.slot = services, slot
        self.get_click_rates, self.accept_degraded = get_click_rates, accept_degraded
        self.selections, self.feedback_statuses = [], Counter()
        self.indeterminate_count = 0
        """Selects that may or may not be stored: interrupted, or degraded and not accepted."""
        self.impressions, self.clicks = Counter(), Counter()  # by (ad, size)
        self._pending_feedback, self._rng, self._lock = [], Random(0), Lock()

    def send_requests(self, decision_count, connection_count=4):
        remaining = iter(range(decision_count))
        with self._run_connections(lambda: next(remaining, None) is not None, connection_count):
            pass

    @contextmanager
    def run_in_background(self, connection_count=4):
        """Send requests until the block exits. After it, every click has been acknowledged."""
        stop_event = Event()
        with self._run_connections(lambda: not stop_event.is_set(), connection_count):
            try:
                yield self
            finally:
                stop_event.set()

    def wait_for_selections(self, count, degraded=False):
        """Wait for `count` further selections whose `degraded` field has the given value."""
        start = len(self.selections)
        wait_until(
            lambda: sum(item["degraded"] == degraded for item in self.selections[start:]) >= count
        )

    def assert_counts_match(self):
        """Assert that `/stats`, `/metrics` and SQL match, up to `indeterminate_count` selects."""
        wait_until(self._check_counts)

    def _check_counts(self):
        service = self.services[0]
        stats, metrics = service.get_stats(self.slot), service.get_metrics()
        assert 0 <= stats["decisions"] - len(self.selections) <= self.indeterminate_count
        cells = {
            (cell["ad"], cell["size"]): (cell["impressions"], cell["clicks"])
            for cell in stats["cells"]
        }
        impressions = Counter({key: counts[0] for key, counts in cells.items()})
        if self.indeterminate_count:
            assert impressions >= self.impressions
        else:
            assert impressions == self.impressions
        assert Counter({key: counts[1] for key, counts in cells.items()}) == self.clicks
        assert (stats["impressions"], stats["clicks"]) == (impressions.total(), self.clicks.total())
        for name in ("decisions", "impressions", "clicks"):
            assert metrics.get((f"sortucb_{name}_total", self.slot)) == stats[name]
        rows = service.stores.execute_sql(CELL_COUNTS_QUERY, slot=self.slot)
        assert {row[:2]: row[2:] for row in rows} == cells
        rows = service.stores.execute_sql(DECISIONS_QUERY, slot=self.slot)
        assert len(rows) == stats["decisions"]
        assert sum(len(json.loads(ads)) for ads, _ in rows) == stats["impressions"]
        assert sum(len(json.loads(clicked or "[]")) for _, clicked in rows) == stats["clicks"]
        return True

    @contextmanager
    def _run_connections(self, should_continue, connection_count):
        with ThreadPoolExecutor(connection_count) as pool:
            futures = [
                pool.submit(self._run_request_loop, should_continue, index)
                for index in range(connection_count)
            ]
            yield
            for future in futures:
                future.result()
        connection = self._create_connection(0)
        wait_until(lambda: self._flush_feedback(connection))

    def _run_request_loop(self, should_continue, connection_index):
        connection = self._create_connection(connection_index)

        def is_service_reachable():
            return _post_json(connection, "/feedback", {})[0] == 422

        while should_continue():
            status, body = _post_json(connection, "/select", {"slot": self.slot})
            if status == 200 and (self.accept_degraded or not body["degraded"]):
                self._record_selection(body)
                self._send_next_feedback(connection)
            elif status in (200, INTERRUPTED):
                with self._lock:
                    self.indeterminate_count += 1
            else:
                assert status == REFUSED, body
                wait_until(lambda: not should_continue() or is_service_reachable())

    def _record_selection(self, selection):
        ads = selection["ads"]
        with self._lock:
            click_rates = zip(ads, self.get_click_rates(ads), strict=True)
            clicked = [ad for ad, click_rate in click_rates if self._rng.random() < click_rate]
            self.selections.append(selection)
            self.impressions.update((ad, len(ads)) for ad in ads)
            self.clicks.update((ad, len(ads)) for ad in clicked)
            if clicked:
                feedback = {"decision_id": selection["decision_id"], "clicked": clicked}
                self._pending_feedback.append(feedback)

    def _flush_feedback(self, connection):
        while self._pending_feedback and self._send_next_feedback(connection):
            pass
        return not self._pending_feedback

    def _send_next_feedback(self, connection):
        with self._lock:
            if not self._pending_feedback:
                return True
            feedback = self._pending_feedback.pop()
        status, body = _post_json(connection, "/feedback", feedback)
        assert status in (200, 503, INTERRUPTED, REFUSED), body
        with self._lock:
            self.feedback_statuses[status] += 1
            if status != 200:
                self._pending_feedback.append(feedback)
        return status == 200

    def _create_connection(self, connection_index):
        port = self.services[connection_index % len(self.services)].port
        return http.client.HTTPConnection("127.0.0.1", port, timeout=60)


def _post_json(connection, path, body):
    """Return (status, decoded body), or (pseudo-status, exception) if there is no response."""
    try:
        connection.request("POST", path, json.dumps(body), {"content-type": "application/json"})
        response = connection.getresponse()
        assert response.status != 503 or response.headers["retry-after"]
        return response.status, json.load(response)
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        return REFUSED if isinstance(error, ConnectionRefusedError) else INTERRUPTED, error
