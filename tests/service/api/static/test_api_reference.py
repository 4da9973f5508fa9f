"""`/docs` in a browser, behind a proxy that strips a path prefix."""

from playwright.sync_api import expect


def test_docs_page_loads_and_sends_requests_under_a_path_prefix(service, page):
    prefix = f"{service.url}/ads/bandit"

    def strip_prefix(route):
        if route.request.url.startswith(f"{prefix}/"):
            route.fulfill(response=route.fetch(url=route.request.url.replace(prefix, service.url)))
        else:
            route.abort()

    page.route("**/*", strip_prefix)
    page.goto(f"{prefix}/docs")
    page.get_by_text("Check Liveness").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".request-url pre")).to_have_text(f"{prefix}/healthz")
    expect(page.locator(".live-responses-table")).to_contain_text('"ok"')
