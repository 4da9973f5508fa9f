"""Lift and estimated regret in `/slots/{slot}/stats`."""

from random import Random

import pytest

from tests.harness.waiting import wait_until


def send_clicks(service, selections, ad):
    items = [{"decision_id": selection["decision_id"], "clicked": [ad]} for selection in selections]
    service.http.post("/feedback/batch", json={"items": items})


def test_lift_over_the_holdout_is_positive_when_one_ad_dominates(service, slot):
    service.put_slot(slot, ads=["best", "b", "c"], max_size=1, holdout=0.4)
    selections = []

    def is_lift_significant():
        batch = [service.select(slot) for _ in range(100)]
        selections.extend(batch)
        clicked = [selection for selection in batch if selection["ads"] == ["best"]]
        send_clicks(service, clicked, "best")
        lift = service.get_stats(slot)["lift"]
        return len(selections) >= 600 and lift and 0 < lift["low"] < lift["value"] < lift["high"]

    wait_until(is_lift_significant)
    holdout_count = sum(selection["holdout"] for selection in selections)
    assert holdout_count / len(selections) == pytest.approx(0.4, abs=0.1)
    assert service.get_stats(slot)["estimated_regret"] > 100


def test_changing_the_holdout_fraction_does_not_bias_lift(service, slot):
    """With one ad the true lift is 0. The holdout fraction falls at the time that the CTR rises."""

    def measure_lift(holdout, ctr):
        service.put_slot(slot, ads=["a"], max_size=1, holdout=holdout)
        rng = Random(0)

        def send_batch_and_get_lift():
            selections = [service.select(slot) for _ in range(100)]
            send_clicks(service, [selection for selection in selections if rng.random() < ctr], "a")
            return service.get_stats(slot)["lift"]

        return [send_batch_and_get_lift() for _ in range(3)][-1]

    measure_lift(holdout=0.8, ctr=0.1)
    assert measure_lift(holdout=0.2, ctr=1)["value"] == pytest.approx(0, abs=0.3)
