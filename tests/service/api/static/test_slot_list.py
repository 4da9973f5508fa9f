"""The slot list's paging and search, and the display of long ids."""

import pytest
from playwright.sync_api import expect

from service.api.routes.dashboard import SLOTS_PER_PAGE
from tests.service.api.static.views import open_slot


def create_slots(service, names):
    for name in names:
        service.put_slot(name, ads=["a"], max_size=1, policy="uniform")


def test_paging_reaches_every_slot_and_a_search_returns_to_the_first_page(page, service):
    names = [f"Unit-{index:02}" for index in range(SLOTS_PER_PAGE + 2)]
    create_slots(service, names)
    open_slot(page, service, names[0])
    page.get_by_label("Search slots").fill("unit-")
    listed_names = page.locator("#slot-list .id")
    expect(listed_names).to_have_text(names[:SLOTS_PER_PAGE])
    expect(page.get_by_label("Previous slots")).to_be_disabled()
    page.get_by_label("Next slots").click()
    expect(listed_names).to_have_text(names[SLOTS_PER_PAGE:])
    expect(page.get_by_label("Next slots")).to_be_disabled()
    listed_names.last.click()
    expect(page.locator("#slot-name")).to_have_text(names[-1])
    page.get_by_label("Search slots").fill("unit")
    expect(listed_names).to_have_text(names[:SLOTS_PER_PAGE])
    for name in names:
        service.http.delete(f"/slots/{name}").raise_for_status()


@pytest.mark.parametrize(
    ("name", "search"),
    [("Zeta", " zeta "), ("Café", "cafe"), ("Café", "CAFE\u0301"), ("Straße", "STRASSE")],
)
def test_search_ignores_case_accents_and_outer_spaces(service, name, search):
    create_slots(service, [name])
    overview = service.http.get("/dashboard/overview", params={"search": search}).json()
    assert [slot["name"] for slot in overview["slots"]] == [name]


def test_long_ids_remain_distinguishable_on_a_phone(page, service):
    name = "/21775744923/news-site/desktop/article-page/right-rail/top"
    ads = [
        f"campaign-2027-spring/{colour}/creative-for-the-right-rail/{size}/final-approved"
        for colour in ("red", "blue")
        for size in ("300x250", "300x600")
    ]
    service.put_slot(name, ads=ads, max_size=2)
    service.select(name)
    page.set_viewport_size({"width": 360, "height": 740})
    open_slot(page, service, name)
    ticks = page.locator("#ranking-chart .ytick")
    expect(ticks).to_have_count(len(ads))
    labels = ticks.all_text_contents()
    assert len(set(labels)) == len(ads)
    assert sum("250" in label for label in labels) == sum("600" in label for label in labels) == 2
    assert page.locator("#ctr-table th[scope=row]").all_text_contents() == labels
    listed_name = page.locator("#slot-list [aria-current] .id")
    assert listed_name.evaluate("element => element.scrollWidth <= element.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
