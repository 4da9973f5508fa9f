"""Helpers that read the dashboard's slot view."""

from urllib.parse import urlencode

from playwright.sync_api import expect


def open_slot(page, service, slot, **parameters):
    page.goto(f"{service.url}/#{urlencode({'slot': slot, **parameters})}")
    expect(page.locator("#slot-name")).to_have_text(slot)


def locate_tile(page, label):
    return page.locator("#tiles > div", has=page.get_by_text(label, exact=True)).locator("dd").first


def get_traces(page, chart_id):
    return page.evaluate("id => document.getElementById(id).data", chart_id)
