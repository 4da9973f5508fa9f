"""The dashboard's comparison with the baseline, and its context features."""

import re

import pytest
from playwright.sync_api import expect

from tests.harness.training import train_slot
from tests.service.api.static.views import get_traces, locate_tile, open_slot

FEATURE, PHONE, DESKTOP = "<i>device</i>", "<b>phone</b>&a=1", ""
CTRS_BY_DEVICE = {PHONE: {"a": 0.8, "b": 0.1}, DESKTOP: {"a": 0.1, "b": 0.8}}


@pytest.mark.parametrize(("baseline_ad", "verdict"), [("weak", "Better"), ("strong", "Worse")])
def test_shadow_mode_is_followed_by_a_verdict(page, service, baseline_ad, verdict):
    slot, ctrs = f"experiment-{baseline_ad}", {"weak": 0.2, "strong": 0.8}

    def send_traffic(decision_count):
        return train_slot(
            service,
            slot,
            decision_count,
            lambda ads, request: [ctrs[ad] for ad in ads],
            lambda index: {"baseline": [baseline_ad]},
        )

    service.put_slot(slot, ads=list(ctrs), max_size=1, policy="uniform")
    send_traffic(100)
    open_slot(page, service, slot)
    expect(page.locator("#verdict")).to_have_text("Shadow mode")
    expect(page.locator("#experiment-hint")).to_contain_text("The two pages differed for")
    service.http.patch(f"/slots/{slot}", json={"treatment_share": 0.5}).raise_for_status()
    expect(page.locator("#verdict")).to_contain_text("Too early")
    experiment = send_traffic(1500)["experiment"]
    expect(page.locator("#verdict")).to_have_text(f"{verdict} than your baseline")
    expect(page.locator("#experiment-groups td:nth-child(2)")).to_have_text(
        [f"{experiment[group]['decisions']:,}" for group in ("treatment", "control")]
    )
    percentages = re.findall(r"([+-][\d.]+)%", page.locator("#experiment-lift").inner_text())
    expected = [100 * experiment["lift"][bound] for bound in ("value", "low", "high")]
    assert list(map(float, percentages[:3])) == pytest.approx(expected, abs=0.5)


def test_context_has_a_best_page_per_value_and_filters_the_view(page, service):
    ads = [{"id": ad, "value": 2.0} for ad in ("a", "b")]
    service.put_slot("devices", ads=ads, max_size=1, holdout=0.5, context_features=[FEATURE, "os"])
    stats = train_slot(
        service,
        "devices",
        1500,
        lambda ads, request: [CTRS_BY_DEVICE[request["context"][FEATURE]][ad] for ad in ads],
        lambda index: {"context": {FEATURE: PHONE if index % 3 else DESKTOP}},
    )
    open_slot(page, service, "devices")
    expect(page.locator("#features h3")).to_contain_text([f"{FEATURE} matters", "os has no"])
    expect(page.locator("#features table").first.locator("tr:has(td) > *")).to_contain_text(
        [PHONE, "1 ad", "a", "1,000", "(empty)", "1 ad", "b", "500"]
    )
    expect(locate_tile(page, "Revenue")).to_have_text(f"{2 * stats['clicks']:,}")
    assert sum(get_traces(page, "revenue-chart")[0]["y"]) == stats["revenue"]
    expect(page.locator("main :is(b, i)")).to_have_count(0)

    page.get_by_role("link", name=PHONE).click()
    expect(locate_tile(page, "Pages served")).to_have_text("1,000")
    expect(page.locator("#best-page .ad")).to_have_text(["a"])
    page.get_by_label("Context").select_option(label=f"{FEATURE} = (empty)")
    expect(locate_tile(page, "Pages served")).to_have_text("500")
    expect(page.locator("#best-page .ad")).to_have_text(["b"])
    desktop_stats = service.http.get("/slots/devices/stats", params={f"context.{FEATURE}": DESKTOP})
    assert sum(get_traces(page, "revenue-chart")[0]["y"]) == desktop_stats.json()["revenue"]
    page.locator("#ctr-table").get_by_role("button", name="a").click()
    expect(page.locator("#explanation-reason")).to_contain_text("Other ads earn more")
    page.keyboard.press("Escape")

    open_slot(page, service, "devices", feature="undeclared", value="x")
    expect(page.locator("#context-hint")).to_contain_text("The filter is not applied")
    expect(locate_tile(page, "Pages served")).to_have_text("1,500")
