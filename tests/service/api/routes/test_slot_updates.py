"""PATCH, ETags, and the defaults that depend on a slot's stored settings."""

import pytest

from tests.harness.service import build_slot_path


def test_patch_changes_only_the_named_settings(service, slot):
    ads = [{"id": "a", "value": 3, "paused": True, "group": "acme"}, "b"]
    definition = service.put_slot(slot, ads=ads, max_size=2, holdout=0.2, half_life_s=None)
    changes = {"treatment_share": 0.5, "context_features": ["device"], "max_per_group": 1}
    path = build_slot_path(slot)
    assert service.http.patch(path, json=changes).json() == definition | changes
    for body in ({"min_size": 3}, {"ads": ["c"]}, {"max_size": None}, {"holdout": "never"}):
        assert service.http.patch(path, json=body).status_code == 422
    assert service.http.get(path).json() == definition | changes
    assert service.http.patch("/slots/absent", json={}).status_code == 404


def test_patch_never_adds_or_restores_an_ad(service, slot):
    service.put_slot(slot, ads=[{"id": "a", "paused": True, "group": "acme"}], max_size=1)
    path = build_slot_path(slot) + "/ads/a"
    expected_ad = {"id": "a", "value": 2, "paused": True}
    assert service.http.patch(path, json={"value": 2}).json() == expected_ad | {"group": "acme"}
    assert service.http.patch(path, json={"group": None}).json() == expected_ad
    service.http.delete(path)
    assert service.http.patch(path, json={"value": 3}).json()["error"]["code"] == "unknown_ad"


@pytest.mark.parametrize(
    ("suffix", "bodies"),
    [("", [{"max_size": 2}, {"ads": [], "max_size": 3}]), ("/ads/a", [{"value": 2}, {"value": 3}])],
    ids=["slot", "ad"],
)
def test_write_with_a_stale_etag_gets_412(service, slot, suffix, bodies):
    service.put_slot(slot, ads=["a"], max_size=1)
    path, (patch_body, put_body) = build_slot_path(slot) + suffix, bodies

    def send_write(method, body, etag):
        return service.http.request(method, path, json=body, headers={"if-match": etag})

    stale_etag = service.http.get(path).headers["etag"]
    etag = send_write("PATCH", patch_body, stale_etag).raise_for_status().headers["etag"]
    for method, body in ("PATCH", patch_body), ("PUT", put_body), ("DELETE", None):
        response = send_write(method, body, stale_etag)
        assert (response.status_code, response.json()["error"]["code"]) == (
            412,
            "precondition_failed",
        )
    assert service.http.get(path).headers["etag"] == etag
    assert send_write("PUT", put_body, f"{stale_etag}, {etag}").status_code == 200
    assert send_write("DELETE", None, "*").status_code == 204
    assert send_write("PUT", put_body, "*").status_code == 412


def test_put_without_holdout_never_turns_a_fixed_share_into_auto(service, slot):
    bodies = [{}, {}, {"holdout": 1}, {}, {}, {"holdout": "auto"}, {}]
    holdouts = [service.put_slot(slot, ads=["a"], max_size=1, **body)["holdout"] for body in bodies]
    assert holdouts == ["auto", "auto", 1, 0.01, 0.01, "auto", "auto"]


def test_definition_round_trips_when_every_layout_has_a_removed_ad(service, slot):
    service.put_slot(slot, ads=["a", "b"], max_size=2, layouts=[{"ads": ["a"], "class": "top"}])
    path = build_slot_path(slot)
    service.http.delete(path + "/ads/a")
    definition = service.http.get(path).json()
    assert service.put_slot(slot, **definition) == definition
    assert service.select(slot)["ads"] == []
    layouts = [{"ads": ["b", "a"], "class": "top"}]
    assert service.http.patch(path, json={"layouts": layouts}).status_code == 422


def test_stats_of_a_slot_with_retired_ads_keep_every_count(service, slot):
    service.put_slot(slot, ads=[f"ad{index}" for index in range(600)], max_size=1)
    early_selection = service.select(slot, candidates=["ad0"])
    service.put_slot(slot, ads=["live"], max_size=1)
    service.send_feedback(early_selection, clicked=["ad0"]).raise_for_status()
    service.send_feedback(service.select(slot), clicked=[]).raise_for_status()
    cells = service.get_stats(slot)["cells"]
    assert [sum(cell[key] for cell in cells) for key in ("impressions", "clicks")] == [2, 1]
    assert [cell["clicks"] for cell in cells if cell["ad"] == "live"] == [0]
    decision = service.http.get(f"/decisions/{early_selection['decision_id']}").json()
    assert (decision["ads"], decision["clicked"]) == (["ad0"], ["ad0"])
