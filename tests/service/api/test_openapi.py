"""The responses conform to the OpenAPI document."""

import subprocess
import sys
from pathlib import Path

from service.api.errors import HTTP_STATUS_BY_ERROR_TYPE

SCHEMATHESIS_CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
)
# The default list lacks 412, the status for an If-Match that matches no ETag.
SCHEMATHESIS_CONFIG = """
[checks.negative_data_rejection]
expected-statuses = [400, 401, 403, 404, 405, 409, 412, 415, 422]
"""


def test_generated_requests_get_conforming_responses_and_no_5xx(service, tmp_path):
    service.put_slot("home", ads=["a", "b", "c"], max_size=3)  # the examples reference this slot
    (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS_CONFIG)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    command += ["--checks", ",".join(SCHEMATHESIS_CHECKS)]
    command += ["--max-examples", "20", "--seed", "1", "--no-color"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr


def test_hot_routes_are_documented_with_valid_examples(service):
    document = service.http.get("/openapi.json").json()
    assert {"/select", "/select/batch", "/feedback", "/feedback/batch"} <= document["paths"].keys()
    schemas = document["components"]["schemas"]
    service.put_slot("home", **schemas["SlotDefinition"]["examples"][0])
    selection = service.select(**schemas["SelectRequest"]["examples"][0])
    assert selection.keys() >= schemas["SelectResponse"]["examples"][0].keys()
    assert selection.keys() == schemas["SelectResponse"]["properties"].keys()


def test_each_error_example_has_a_code_of_its_status(service):
    statuses = {type_.code: str(status) for type_, status in HTTP_STATUS_BY_ERROR_TYPE.items()}
    examples = [
        (status, example["value"]["error"]["code"])
        for path_item in service.http.get("/openapi.json").json()["paths"].values()
        for operation in path_item.values()
        for status, response in operation["responses"].items()
        if status >= "400"
        for example in response["content"]["application/json"]["examples"].values()
    ]
    assert ("401", "unauthorized") in examples
    assert all(statuses[code] == status for status, code in examples)
