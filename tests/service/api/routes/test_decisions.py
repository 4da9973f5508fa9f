"""GET /decisions/{id}."""


def test_decision_shows_the_request_and_the_values_at_serving_time(service, slot):
    settings = {"max_size": 2, "min_size": 2, "cost_per_ad": 0.125, "holdout": 0.25}
    settings |= {"context_features": ["device", "country"], "treatment_share": 1}
    service.put_slot(slot, ads=["a", {"id": "b", "value": 2}, "c"], **settings)
    selection = service.select(
        slot,
        candidates=[{"id": "a", "value": 7.5}, {"id": "b", "predicted_ctr": 0.02}],
        pinned=["b"],
        context={"device": "mobile"},
        baseline=["c"],
        unit_id="user-123",
        request_id="request-1",
    )
    service.put_slot(slot, ads=["a", {"id": "b", "value": 20}], max_size=2)
    response = service.http.get(f"/decisions/{selection['decision_id']}")
    expected = {
        "ads": ["b", "a"],
        "values": [2, 7.5],
        "cost_per_ad": 0.125,
        "holdout_share": 0.25,
        "pinned": ["b"],
        "context": {"device": "mobile", "country": None},
        "bids": {"a": 7.5},
        "predicted_ctrs": {"b": 0.02},
        "request_id": "request-1",
        "experiment_group": "treatment",
        "treatment_share": 1,
        "differs_from_baseline": True,
    }
    assert {name: response.json()[name] for name in expected} == expected
    assert "user-123" not in response.text
    assert "unit" not in "".join(response.json())


def test_text_that_postgresql_cannot_store_is_rejected(service, slot):
    service.put_slot(slot, ads=["a"], max_size=1, context_features=["device"])
    for fields in ({"context": {"device": "a\0"}}, {"request_id": "a\0"}):
        assert service.http.post("/select", json={"slot": slot, **fields}).status_code == 422
