"""The dashboard's HTML page, scripts and stylesheets."""

from base64 import b64encode
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path
from typing import override

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from service.api.auth import STATIC_PREFIX
from service.api.errors import UnauthorizedError, get_http_status

router = APIRouter(include_in_schema=False)

_STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
_PLOTLY_DISTRIBUTION = distribution("plotly")  # an import would cost each worker time and memory
_PLOTLY_URL = f"{STATIC_PREFIX}plotly-{_PLOTLY_DISTRIBUTION.version}.min.js"
_INDEX_TEMPLATE = (_STATIC_DIRECTORY / "index.html").read_text("utf-8")
_INDEX_HTML = _INDEX_TEMPLATE.replace("{plotly_url}", f".{_PLOTLY_URL}")
# Plotly inserts an empty <style> element, and then adds its rules through the CSSOM.
_EMPTY_STYLE_HASH = f"'sha256-{b64encode(sha256().digest()).decode()}'"
_INDEX_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE_HASH}; "
        "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class DashboardFiles(StaticFiles):
    """The file URLs are unversioned, so browsers must revalidate them to see an upgrade."""

    def __init__(self) -> None:
        super().__init__(directory=_STATIC_DIRECTORY / "dashboard")

    @override
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["cache-control"] = "no-cache"
        return response


@router.get("/")
async def get_index_page(request: Request) -> Response:
    """The page contains no data, so a browser also receives it with a 401, as the login form."""
    try:
        request.app.state.authorizer.authorize_request("read", dict(request.headers.raw))
    except UnauthorizedError as error:
        if "text/html" not in request.headers.get("accept", ""):
            raise
        status = get_http_status(error)
        return HTMLResponse(_INDEX_HTML, status, _INDEX_HEADERS | {"www-authenticate": "Bearer"})
    return HTMLResponse(_INDEX_HTML, headers=_INDEX_HEADERS)


@router.get(_PLOTLY_URL)
async def get_plotly_script() -> Response:
    path = str(_PLOTLY_DISTRIBUTION.locate_file("plotly/package_data/plotly.min.js"))
    return FileResponse(path, headers={"cache-control": "public, max-age=31536000, immutable"})
