"""The dashboard's static files."""

import pytest


@pytest.mark.parametrize(
    ("file_name", "content_type"), [("main.js", "text/javascript"), ("page.css", "text/css")]
)
def test_static_file_is_revalidated_by_etag(service, file_name, content_type):
    response = service.http.get(f"/static/dashboard/{file_name}")
    assert response.headers["content-type"].startswith(content_type)
    assert response.headers["cache-control"] == "no-cache"
    headers = {"if-none-match": response.headers["etag"]}
    assert service.http.get(response.url, headers=headers).status_code == 304


@pytest.mark.parametrize("path", ["index.html", "dashboard/index.html", "dashboard/"])
def test_index_page_is_not_served_without_its_security_headers(service, path):
    assert service.http.get(f"/static/{path}").status_code == 404
