"""JSON responses that bypass FastAPI's validation and encoding, which are slow on large bodies."""

import msgspec
from fastapi import Response


def build_json_response(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")
