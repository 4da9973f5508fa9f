"""The dashboard's slot view, in Chromium."""

import json
import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.harness.service import build_slot_path
from tests.harness.training import train_slot
from tests.harness.waiting import wait_until
from tests.service.api.static.views import get_traces, locate_tile, open_slot

MARKUP_AD_IDS = ["<img src=x onerror=f()>", "<b>x</b>&amp;", "007", "1e3", "%{x}$a$"]
MARKUP_SLOT_ID = "/1234/<i>home</i>?a=1&b#'\""
TIME_SERIES_CHARTS = ("ctr-chart", "lift-chart", "regret-chart")


@pytest.fixture(scope="module")
def stats(service):
    """Stats of a slot whose ad ids resemble markup or numbers, with a rank reversal by size."""
    service.put_slot(MARKUP_SLOT_ID, ads=MARKUP_AD_IDS, max_size=2, holdout=0.5)
    ctrs_by_size = {1: [0.9, 0.1, 0.1, 0.1, 0.1], 2: [0.1, 0.9, 0.6, 0.1, 0.1]}

    def get_click_rates(ads, request):
        return [ctrs_by_size[len(ads)][MARKUP_AD_IDS.index(ad)] for ad in ads]

    return train_slot(service, MARKUP_SLOT_ID, 1200, get_click_rates)


def test_slot_view_matches_stats_and_renders_ids_as_text(page, service, stats):
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    open_slot(page, service, MARKUP_SLOT_ID)
    expect(locate_tile(page, "Pages served")).to_have_text("1,200")
    ctr_percent = float(locate_tile(page, "CTR").inner_text().rstrip("%"))
    assert ctr_percent == pytest.approx(100 * stats["ctr"], abs=0.06)
    lift_percent = float(locate_tile(page, "Lift over holdout").inner_text().rstrip("%"))
    assert lift_percent == pytest.approx(100 * stats["lift"]["value"], abs=0.5)
    expect(page.locator("#experiment")).to_be_hidden()
    expect(page.locator("#phases [aria-current] strong")).to_contain_text(f" ({stats['phase']})")
    expect(page.locator("#best-page .ad")).to_have_text(stats["best_page"])
    best_size = stats["value_by_size"][len(stats["best_page"]) - 1]
    expect(page.locator("#recommendation")).to_contain_text(f"Show {best_size['class']} ad")
    expect(page.locator("#best-page small")).to_have_text(
        [f"{count:,} impressions" for count in best_size["ad_impressions"]]
    )
    logged_rates = map(float, page.locator("#class-table td:last-child").all_text_contents())
    assert list(logged_rates) == pytest.approx(
        [size["logged_clicks"] / size["logged_pages"] for size in stats["value_by_size"]], rel=0.01
    )
    expect(page.locator("#reversal")).to_contain_text(MARKUP_AD_IDS[0])
    expect(page.locator("#slot")).not_to_contain_text(re.compile("undefined|NaN"))

    ranked_ads = page.locator("#ctr-table th[scope=row]").all_text_contents()
    assert sorted(ranked_ads) == sorted(MARKUP_AD_IDS)
    expect(page.locator("#ranking-chart .ytick")).to_have_text(ranked_ads)
    assert min(get_traces(page, "ranking-chart")[0]["error_x"]["array"]) > 0
    expect(page.locator("#reward-chart .xtick")).to_have_text(["1 ad", "2 ads"])
    assert len(get_traces(page, "position-chart")[0]["y"]) == 2
    final_values = [get_traces(page, chart_id)[-1]["y"][-1] for chart_id in TIME_SERIES_CHARTS]
    assert final_values == [stats["ctr"], stats["lift"]["value"], stats["estimated_regret"]]
    for cell in stats["cells"]:
        row = page.locator("#ctr-table tr").nth(1 + ranked_ads.index(cell["ad"]))
        title = row.locator("td").nth(cell["size"] - 1).get_attribute("title")
        assert re.findall(r"\d+", title) == [str(cell["clicks"]), str(cell["impressions"])]

    page.locator("#ranking-chart").hover(position={"x": 300, "y": 39})
    expect(page.locator("#ranking-chart .hovertext tspan").first).to_have_text(ranked_ads[0])
    page.locator("#ranking-chart").click(position={"x": 300, "y": 39})
    expect(page.locator("#explanation-title")).to_have_text(ranked_ads[0])
    expect(page.locator("#explanation-fields dt:text-is('Rank') + dd")).to_have_text("1")
    expect(page.locator(":is(main, dialog) :is(img, b, i, a)")).to_have_count(0)
    assert [url for url in request_urls if not url.startswith(service.url)] == []


def test_layout_fits_a_mobile_viewport(page, service, stats):
    open_slot(page, service, MARKUP_SLOT_ID)
    expect(page.locator("#ranking-chart .ytick")).to_have_count(len(MARKUP_AD_IDS))
    page.set_viewport_size({"width": 360, "height": 740})
    wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)
    for chart_id in ("ranking-chart", "reward-chart", "position-chart", *TIME_SERIES_CHARTS):
        svg = page.locator(f"#{chart_id} svg").first
        wait_until(lambda svg=svg: 250 < svg.bounding_box()["width"] < 360)


def test_delayed_click_spike_does_not_set_the_ctr_axis_range(page, service, stats):
    open_slot(page, service, MARKUP_SLOT_ID)
    totals = [(1000, 50), (1010, 130), (1110, 210), (2110, 260)]
    snapshots = [
        {"at": timestamp, "impressions": impressions, "clicks": clicks, "lift": None}
        for timestamp, (impressions, clicks) in enumerate(totals)
    ]
    interval_ctrs, axis_maximum = page.evaluate(
        """async snapshots => {
            (await import("/static/dashboard/timeseries.js")).renderTimeSeries(snapshots, [], "");
            const { data, layout } = document.getElementById("ctr-chart");
            return [data[0].y, layout.yaxis.range[1]];
        }""",
        snapshots,
    )
    assert interval_ctrs == [None, 0.8, 0.05]
    assert 210 / 1110 < axis_maximum < 0.5


def test_view_updates_on_first_traffic_and_on_slot_deletion(page, service):
    service.put_slot("it's new", ads=["a", "b"], max_size=1, holdout=0)
    open_slot(page, service, "it's new")
    expect(page.locator("#no-traffic")).to_be_visible()
    expect(page.locator("#report")).to_be_hidden()
    _, _, method, url, *_, body = shlex.split(page.locator("#select-command").inner_text())
    service.http.request(method, url, json=json.loads(body)).raise_for_status()
    expect(locate_tile(page, "Pages served")).to_have_text("1")
    expect(page.locator("#no-traffic")).to_be_hidden()
    expect(page.locator("#reversal")).to_be_hidden()
    expect(page.locator("#recommendation")).to_have_text("No best page yet")
    expect(page.locator("#best-page li")).to_have_count(0)
    expect(page.locator("#lift-chart")).to_contain_text("This slot has no holdout")
    service.http.delete(build_slot_path("it's new")).raise_for_status()
    expect(page.locator("#slot-not-found")).to_have_text("There is no slot it's new.")


def test_layout_slot_is_grouped_by_class_and_ranked_by_value(page, service):
    layouts = [{"ads": ["a"], "class": "007"}, {"ads": ["b", "a"], "class": "<b>wide</b>"}]
    ads = ["a", {"id": "b", "value": 20.0}]
    service.put_slot("layouts", ads=ads, max_size=2, layouts=layouts, holdout=0.5)
    train_slot(service, "layouts", 600, lambda ads, request: [0.3] * len(ads))
    open_slot(page, service, "layouts")
    expect(page.locator("#reward-chart .xtick")).to_have_text(["007", "<b>wide</b>"])
    expect(page.locator("#ctr-table th[scope=col]")).to_have_text(["007", "<b>wide</b>"])
    expect(page.locator("#ranking-hint")).to_contain_text(
        "Value per impression on <b>wide</b> pages, adjusted for position"
    )
    expect(page.locator("#recommendation")).to_have_text("Show 2 ads as <b>wide</b>")
    assert get_traces(page, "ranking-chart")[0]["x"][0] > 1


def test_ranking_of_a_large_slot_is_truncated_to_the_top_ads(page, service):
    service.put_slot("large", ads=[f"ad-{index}" for index in range(10_000)], max_size=3)
    service.select("large")
    open_slot(page, service, "large")
    expect(page.locator("#ranking-hint")).to_contain_text("The best 10 of 10,000")
    page.get_by_role("button", name="Show the best 100").click()
    expect(page.locator("#ranking-chart .ytick")).to_have_count(100)
    assert len(service.http.get("/dashboard/slot", params={"name": "large"}).content) < 30_000
    service.http.delete("/slots/large").raise_for_status()


def test_paused_ads_are_named_and_keep_the_unit_of_the_regret(page, service):
    ads = [{"id": "..", "value": 2.0}, {"id": "b", "value": 3.0}]
    service.put_slot("paused", ads=ads, max_size=1)
    train_slot(service, "paused", 100, lambda ads, request: [0.5])
    service.put_slot("paused", ads=[ad | {"paused": True} for ad in ads], max_size=1)
    open_slot(page, service, "paused")
    expect(page.locator("#slot-settings")).to_contain_text("0 active ads · 2 paused · automatic")
    expect(page.locator("#no-active-ads")).to_contain_text("Every ad is paused")
    expect(page.locator("#ranking-chart")).to_have_text("No ad is active")
    expect(page.locator("#tiles")).to_contain_text("value lost")
    for ad, reason in [("..", "This ad is paused"), ("c", "has no ad 'c'")]:
        page.get_by_label("Ad id").fill(ad)
        page.get_by_role("button", name="Explain").click()
        expect(page.locator("#explanation-reason")).to_contain_text(reason)
        page.get_by_role("button", name="Close").click()
