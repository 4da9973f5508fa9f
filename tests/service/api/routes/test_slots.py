"""Creating, updating and deleting slots and ads."""

from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.harness.fixtures import parametrize_stores
from tests.harness.service import build_slot_path

PRINTABLE_IDS = st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=30)
SLOT_AND_AD_NAMES_QUERY = (
    "SELECT s.name, a.name FROM slots s JOIN ads a ON slot_id = id WHERE deleted_at IS NULL"
)


def test_slot_definition_round_trips_with_defaults(service):
    definition = service.put_slot("defaults", ads=["a", {"id": "b", "value": 2.5}], max_size=2)
    assert definition == {
        "ads": [
            {"id": "a", "value": 1, "paused": False},
            {"id": "b", "value": 2.5, "paused": False},
        ],
        "max_size": 2,
        "min_size": 1,
        "policy": "sortucb-plus",
        "horizon": 1_000_000,
        "holdout": "auto",
        "cost_per_ad": 0,
        "feedback_window_s": 3600,
        "half_life_s": 30 * 86_400,
        "layouts": None,
        "context_features": [],
        "max_per_group": None,
        "add_unknown_ads": False,
        "treatment_share": 0,
    }
    assert service.http.get("/slots/defaults").json() == definition
    assert service.put_slot("defaults", **definition) == definition
    sortucb_definition = service.put_slot("defaults", ads=["a"], max_size=1, policy="sortucb")
    assert service.put_slot("defaults", **sortucb_definition)["half_life_s"] is None
    expected_item = {"slot": "defaults", "policy": "sortucb", "ads": 1}
    assert expected_item in service.http.get("/slots").json()["slots"]


def test_ad_counts_persist_through_pause_update_and_removal(service):
    slot, ad_path = "lifecycle", "/slots/lifecycle/ads/a"
    service.put_slot(slot, ads=[{"id": "a", "value": 3}], max_size=1)
    service.send_feedback(service.select(slot), clicked=["a"])
    paused_ad = service.http.put(ad_path, json={"paused": True}).json()
    assert (paused_ad, service.select(slot)["ads"]) == ({"id": "a", "value": 3, "paused": True}, [])
    service.http.put(ad_path, json={"paused": False, "value": 4})
    assert service.select(slot)["ads"] == ["a"]
    assert service.http.get(ad_path).json()["value"] == 4
    assert [service.http.delete(ad_path).status_code for _ in range(2)] == [204, 404]
    assert service.select(slot)["ads"] == service.http.get(f"/slots/{slot}").json()["ads"] == []
    expected_cell = {"ad": "a", "size": 1, "impressions": 2, "clicks": 1}
    assert service.get_stats(slot)["cells"] == [expected_cell]


def test_deleted_slot_is_absent_from_every_route(service):
    service.put_slot("to-delete", ads=["a"], max_size=1)
    assert service.http.delete("/slots/to-delete").status_code == 204
    assert service.http.post("/select", json={"slot": "to-delete"}).status_code == 404
    assert service.http.get("/slots/to-delete/stats").status_code == 404
    assert "to-delete" not in service.http.get("/metrics").text + service.http.get("/slots").text


@pytest.mark.parametrize(
    ("setting", "expected_text"),
    [
        ({"ads": [{"id": "a", "value": 2, "paused": True}]}, "value"),
        ({"cost_per_ad": 0.1}, "cost_per_ad"),
        ({"min_size": 0}, "min_size"),
        ({"half_life_s": 60}, "half-life"),
        ({"layouts": [{"ads": ["a"], "class": "x"}]}, "layouts"),
        ({"policy": "sortucb-sd"}, "needs layouts"),
    ],
)
def test_setting_unsupported_by_the_policy_returns_422(service, setting, expected_text):
    body = {"ads": ["a"], "max_size": 1, "policy": "sortucb"} | setting
    response = service.http.put("/slots/rejected", json=body)
    assert response.status_code == 422
    assert expected_text in response.json()["error"]["message"]
    assert service.http.get("/slots/rejected").status_code == 404


def test_slot_id_accepts_unencoded_slashes(service):
    service.http.put("/slots//1234/home", json={"ads": ["a"], "max_size": 1}).raise_for_status()
    service.select("/1234/home")
    assert service.http.get("/slots//1234/home/stats").json()["decisions"] == 1


@parametrize_stores("redis+postgresql")
def test_printable_ids_round_trip_through_routes_metrics_and_sql(service_factory, stores):
    service = service_factory(stores)

    @settings(max_examples=15)
    @given(PRINTABLE_IDS, PRINTABLE_IDS)
    @example("/1234/home/stats", "x/ads/y")
    @example("{a}:b%2F?#", "\"'\\; DROP TABLE ads; --")
    @example("広告 🎯", "007")
    @example("..", ".")
    @example("ads", "stats")
    def check_round_trip(slot, ad):
        path = build_slot_path(slot).replace(".", "%2E")
        service.http.put(path, json={"ads": [], "max_size": 1}).raise_for_status()
        service.http.put(f"{path}/ads/{quote(ad, safe='').replace('.', '%2E')}", json={})
        service.send_feedback(service.select(slot), clicked=[ad]).raise_for_status()
        assert service.http.get(f"{path}/stats").json()["cells"][0]["ad"] == ad
        assert service.get_metrics()["sortucb_clicks_total", slot] == 1
        assert stores.execute_sql(SLOT_AND_AD_NAMES_QUERY) == [(slot, ad)]
        service.http.delete(path).raise_for_status()

    check_round_trip()


def test_slot_at_the_ad_limit_is_served(service):
    ads = [f"ad{index}" for index in range(20_000)]
    service.put_slot("large", ads=ads, max_size=12, min_size=12)
    assert len(service.select("large", exclude=["ad1"])["ads"]) == 12
    assert service.http.put("/slots/large/ads/extra", json={}).status_code == 422
    metric_lines = service.http.get("/metrics").text.splitlines()
    assert sum('"large"' in line for line in metric_lines) < 60
    service.http.delete("/slots/large")
