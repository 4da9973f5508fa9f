"""The interactive API reference. Its URLs are relative, so it works under any path prefix."""

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html

from service.api.auth import STATIC_PREFIX
from service.api.openapi import build_openapi_document
from service.api.responses import build_json_response

SWAGGER_FILES_PATH = f"{STATIC_PREFIX}docs"

router = APIRouter(include_in_schema=False)


@router.get("/docs")
async def get_docs_page() -> Response:
    return get_swagger_ui_html(
        openapi_url="./openapi.json",
        title="sortucb API",
        swagger_js_url=f".{SWAGGER_FILES_PATH}/swagger-ui-bundle.js",
        swagger_css_url=f".{SWAGGER_FILES_PATH}/swagger-ui.css",
        swagger_favicon_url=f".{SWAGGER_FILES_PATH}/favicon.png",
    )


@router.get("/openapi.json")
async def get_openapi_document(request: Request) -> Response:
    has_serving_key = request.app.state.authorizer.has_serving_key
    return build_json_response(build_openapi_document(request.app, has_serving_key=has_serving_key))
