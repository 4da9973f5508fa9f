"""Runs the commands of docs/rollout.md in order, with traffic between its steps."""

import json
import os
import re
import subprocess
from pathlib import Path

from tests.harness.servers import PROJECT_ROOT
from tests.harness.service import SORTUCB_EXECUTABLE, build_environment
from tests.harness.training import train_slot

MANUAL = (PROJECT_ROOT / "docs" / "rollout.md").read_text()
CTRS = {"shoes": 0.3, "coffee": 0.2, "bikes": 0.8}
BASELINE = ["shoes", "coffee"]


def test_rollout_goes_from_an_import_to_full_traffic_and_back(service, tmp_path):
    for name, content in re.findall(r'```csv title="(.*?)"\n(.*?)```', MANUAL, re.DOTALL):
        (tmp_path / name).write_text(content)
    blocks = iter(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL))
    environment = build_environment(
        PATH=f"{Path(SORTUCB_EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}",
        SORTUCB_DATA_DIR=str(service.stores.data_dir),
        no_proxy="*",
    )

    def run_next_block():
        script = next(blocks).replace("localhost:8000", service.url)
        command = ["sh", "-ec", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    def create_fields(index):
        return {"baseline": BASELINE, "unit_id": f"user-{index}", "context": {"device": "phone"}}

    def send_traffic(count):
        return train_slot(service, "home", count, lambda ads, _: map(CTRS.get, ads), create_fields)

    def select_groups():
        pages = (service.select("home", **create_fields(index)) for index in range(20))
        return {page["experiment_group"] for page in pages}

    assert json.loads(run_next_block())["treatment_share"] == 0
    run_next_block()
    assert service.stores.execute_sql("SELECT count(*) FROM imports") == [(1,)]
    assert service.get_stats("home")["impressions"] == 0

    assert json.loads(run_next_block())["ads"] == BASELINE
    send_traffic(200)
    shadow_stats = json.loads(run_next_block())
    assert sum(day["decisions"] for day in shadow_stats["days"]) == 201
    assert shadow_stats["experiment"]["control"]["decisions"] == 201
    assert shadow_stats["experiment"]["differing_share"] > 0

    run_next_block()
    assert 0 < send_traffic(400)["experiment"]["treatment"]["decisions"] < 60
    assert '"verdict":"too_early"' in run_next_block()
    assert send_traffic(3000)["experiment"]["verdict"] == "better"

    run_next_block()
    assert select_groups() == {"treatment"}
    run_next_block()
    assert select_groups() == {"control"}
    assert list(blocks) == []
