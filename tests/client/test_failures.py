"""Fallback pages, and the feedback queue during outages and errors."""

import socket
import time
from itertools import repeat

import pytest

from sortucb_client import Client
from tests.harness.service import StoreLocations
from tests.harness.waiting import wait_until

NOT_STORED = {"code": "not_stored", "message": "retry"}


@pytest.fixture
def closed_url():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


def create_client(url, **options):
    """Return a client, and the list that receives its dropped (decision id, error code) pairs."""
    drops = []

    def record_drop(event, error):
        drops.append((event["decision_id"], error.code))

    return Client(url, on_feedback_error=record_drop, **options), drops


def test_unreachable_service_returns_the_fallback_then_the_baseline(closed_url):
    with Client(closed_url) as client:
        page = client.select("home", fallback=["f"], baseline=["b"])
        assert (page.ads, page.is_fallback) == (["f"], True)
        assert not client.send_feedback(page.decision_id, clicked=page.ads)
        pages = client.select_batch([{"slot": "home", "baseline": ["b"]}, {"slot": "home"}])
        assert [page.ads for page in pages] == [["b"], []]


def generate_endless_body():
    for chunk in repeat(b" "):
        time.sleep(0.01)
        yield chunk


@pytest.mark.parametrize(
    "response",
    [
        (503, {"error": NOT_STORED}),
        (502, [b"<p>"]),
        (200, [b"<p>"]),
        (200, generate_endless_body()),
    ],
    ids=["service error", "proxy error", "not JSON", "endless body"],
)
def test_unusable_response_returns_the_fallback(start_stub, response):
    with Client(start_stub(lambda body: response), select_timeout_s=0.2) as client:
        assert client.select("home", fallback=["f"]).ads == ["f"]


@pytest.mark.parametrize("fails_whole_batch", [False, True])
def test_event_that_always_gets_503_blocks_no_other(start_stub, fails_whole_batch):
    stored_ids = set()

    def respond(body):
        ids = [item["decision_id"] for item in body["items"]]
        if fails_whole_batch and "failing" in ids:
            return 503, {"error": NOT_STORED}
        stored_ids.update(set(ids) - {"failing"})
        failure, success = {"status": "error", "error": NOT_STORED}, {"status": "recorded"}
        return 200, {"results": [failure if id_ == "failing" else success for id_ in ids]}

    client, drops = create_client(start_stub(respond), flush_timeout_s=0.05)
    with client:
        for decision_id in ["failing", "a", "b", "c"]:
            client.send_feedback(decision_id, clicked=["x"])
        wait_until(lambda: stored_ids == {"a", "b", "c"})
        client.send_feedback("d", clicked=["x"])
        wait_until(lambda: "d" in stored_ids)
        assert not client.flush()
    assert drops == [("failing", "client_closed")]


def test_rejected_events_are_reported_and_the_valid_clicks_are_stored(service):
    service.put_slot("rejections", ads=["a"], max_size=1)
    ids = [service.select("rejections")["decision_id"] for _ in range(3)]
    client, drops = create_client(service.url, flush_timeout_s=60)
    with client:
        client.record_feedback(ids[1], shown=["a"])
        client.send_feedback(ids[0], clicked=["\n"])  # fails the schema, and so the whole batch
        client.send_feedback(ids[1], clicked=["a"], shown=[])
        client.send_feedback("forged", clicked=["a"])
        client.send_feedback(ids[2], clicked=["a"])
    expected = {ids[0]: "invalid_request", ids[1]: "shown_conflict", "forged": "unknown_decision"}
    assert sorted(drops) == sorted(expected.items())
    assert service.get_stats("rejections")["clicks"] == 2


def test_full_queue_drops_new_events_and_close_reports_the_rest(closed_url):
    client, drops = create_client(closed_url, max_queued_feedback=2, flush_timeout_s=0.05)
    with client:
        assert [client.send_feedback(id_, clicked=[]) for id_ in "abc"] == [True, True, False]
    assert sorted(drops) == [("a", "client_closed"), ("b", "client_closed"), ("c", "queue_full")]
    with pytest.raises(RuntimeError, match="closed"):
        client.send_feedback("d", clicked=[])


@pytest.mark.parametrize("clicked", ["ab", [1]])
def test_invalid_ad_list_raises_in_the_caller(closed_url, clicked):
    with Client(closed_url) as client, pytest.raises(TypeError, match="clicked must be a list"):
        client.send_feedback("a", clicked=clicked)


def test_queued_click_survives_a_service_restart(service_factory, tmp_path, caplog):
    keys = {"SORTUCB_API_KEY": "serving", "SORTUCB_ADMIN_KEY": "admin"}
    service = service_factory(StoreLocations(tmp_path), **keys)
    service.put_slot("home", ads=["a"], max_size=1)
    with Client(service.url, "serving", select_timeout_s=60, flush_timeout_s=60) as client:
        page = client.select("home")
        service.stop()
        client.send_feedback(page.decision_id, clicked=page.ads)
        wait_until(lambda: "will be retried" in caplog.text)
        service.start()
    assert service.get_stats("home")["clicks"] == 1
