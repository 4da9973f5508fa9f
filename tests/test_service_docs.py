"""Runs the examples in the README and the service manual, and checks limits and links."""

import json
import re
import subprocess

from service.schemas import limits
from tests.harness.fixtures import parametrize_stores
from tests.harness.servers import PROJECT_ROOT
from tests.harness.waiting import wait_until

DOCUMENTED_LIMITS = (
    "MAX_BATCH_SIZE",
    "MAX_SELECT_BATCH_SIZE",
    "MAX_ID_LENGTH",
    "MAX_SIZE",
    "MAX_ADS",
    "MAX_LAYOUTS",
    "MAX_SLOTS",
    "MAX_VALUE",
)


def extract_code_blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT_ROOT / path).read_text(), re.DOTALL)


def extract_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_readme_commands_return_the_documented_responses(service):
    [transcript] = extract_code_blocks("README.md", "console")
    substitutions = {}
    for example in transcript.replace("\\\n", "").split("$ ")[1:]:
        command, output = example.strip().split("\n")
        for documented_value, actual_value in substitutions.items():
            command = command.replace(documented_value, actual_value)
        command = command.replace(":8000", f":{service.port}") + " --noproxy '*'"
        actual = json.loads(subprocess.check_output(command, shell=True))
        expected = json.loads(output)
        if "decision_id" in expected:
            substitutions[expected["decision_id"]] = actual["decision_id"]
            substitutions[f'"{expected["ads"][0]}"'] = f'"{actual["ads"][0]}"'
            assert actual.keys() == expected.keys()
        else:
            assert actual == expected
    assert substitutions


@parametrize_stores("sqlite", "redis+postgresql")
def test_client_example_records_a_click_that_the_example_query_returns(
    service_factory, stores, capsys
):
    service = service_factory(stores)
    service.put_slot("home", ads=["a"], max_size=3)
    for example in extract_code_blocks("docs/integration.md", "python"):
        example = example.replace(":8000", f":{service.port}").replace("_s=0.1", "_s=30")
        exec(example, {})
    assert capsys.readouterr().out == "['a']\n" * 2
    [query] = extract_code_blocks("docs/history.md", "sql")
    expected_rows = [("a", 1, 1, 2, 1, 0.5)]
    wait_until(lambda: [row[1:] for row in stores.execute_sql(query)] == expected_rows)


def test_documented_limits_match_the_constants():
    pages = (PROJECT_ROOT / "docs" / name for name in ("api.md", "slots.md"))
    limits_section = "".join(page.read_text().partition("## Limits")[2] for page in pages)
    for name in DOCUMENTED_LIMITS:
        assert re.search(rf"\| {getattr(limits, name):,.0f}[ ,]", limits_section), name


def test_relative_links_and_anchors_resolve():
    for path in [PROJECT_ROOT / "README.md", *PROJECT_ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            target_path = path.parent / target if target else path
            assert target_path.exists(), (path.name, target)
            if anchor:
                assert anchor in extract_anchors(target_path), (path.name, target)
