"""What each release stored opens whole, and what its manual showed still runs."""

import base64
import gzip
import json
import re
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import psycopg
import pytest

from policy_core.planning.state import decode_state, encode_state
from policy_core.policies import POLICIES
from tests.harness.fixtures import parametrize_stores
from tests.harness.service import build_slot_path, run_sortucb

RELEASE = Path(__file__).parent / "0.1.0"
EXACT_STATS = ("policy", "phase", "decisions", "impressions", "clicks", "ctr", "cells")


def read_fixture(name):
    content = (RELEASE / name).read_bytes()
    return (gzip.decompress(content) if name.endswith(".gz") else content).decode()


def restore_sql(stores, name):
    if stores.database_url:
        with psycopg.connect(stores.database_url, autocommit=True) as connection:
            connection.execute(read_fixture(name))
    else:
        stores.data_dir.mkdir()
        with closing(sqlite3.connect(stores.data_dir / "sortucb.db")) as connection:
            connection.executescript(read_fixture(name))


def assert_contains(actual, expected):
    """Later releases may add keys to any object, and change nothing else."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected)


def assert_slots_are_whole(service, expected_by_slot):
    for slot, expected in expected_by_slot.items():
        assert_contains(service.http.get(build_slot_path(slot)).json(), expected["definition"])
        assert_contains(
            service.get_stats(slot), {key: expected["stats"][key] for key in EXACT_STATS}
        )
        open_decisions, clicked = expected["open_decisions"], expected["clicked_decision"]
        for decision in (expected["closed_decision"], clicked, *open_decisions):
            assert_contains(
                service.http.get(f"/decisions/{decision['decision_id']}").json(), decision
            )

        for decision in open_decisions:
            response = service.send_feedback(decision, clicked=decision["ads"][:1])
            assert response.json() == {"status": "recorded"}
        response = service.send_feedback(clicked, clicked=clicked["clicked"])
        assert response.json() == {"status": "duplicate"}
        assert service.get_stats(slot)["clicks"] == expected["stats"]["clicks"] + len(
            open_decisions
        )
        assert service.select(slot, min_size=1)["phase"] == expected["stats"]["phase"]

    service.wait_for_archive()
    rows = service.stores.execute_sql(
        "SELECT name, sum(clicks) FROM daily_counts JOIN slots ON id = slot_id GROUP BY name"
    )
    assert dict(rows) == {slot: service.get_stats(slot)["clicks"] for slot in expected_by_slot}
    assert "WARNING" not in service.log


@parametrize_stores("sqlite", "postgresql", "redis+sqlite", "redis+postgresql")
def test_sql_database_opens_whole(service_factory, stores):
    name = "postgresql" if stores.database_url else "sqlite"
    restore_sql(stores, f"{name}.sql.gz")
    assert_slots_are_whole(service_factory(stores), json.loads(read_fixture(f"{name}.json")))


@parametrize_stores("redis+sqlite")
def test_redis_with_open_and_unarchived_decisions_opens_whole(service_factory, stores, redis):
    restore_sql(stores, "redis.sql.gz")
    for key, record in json.loads(read_fixture("redis.keys.json.gz")).items():
        redis.client.restore(
            key, record["expires_at"], base64.b64decode(record["dump"]), absttl=True
        )
    expected_by_slot = json.loads(read_fixture("redis.json"))
    [(archived_clicks,)] = stores.execute_sql("SELECT sum(clicks) FROM daily_counts")
    assert archived_clicks < sum(slot["stats"]["clicks"] for slot in expected_by_slot.values())
    assert_slots_are_whole(service_factory(stores), expected_by_slot)


@parametrize_stores("sqlite")
def test_minimal_database_opens_whole(service_factory, stores):
    restore_sql(stores, "minimal.sql")
    service = service_factory(stores)
    for slot, expected in json.loads(read_fixture("minimal.json")).items():
        stats, decision = service.get_stats(slot), expected["decision"]
        assert_contains(stats, expected["stats"])
        assert_contains(service.http.get(f"/decisions/{decision['decision_id']}").json(), decision)
        selection = service.select(slot)
        assert selection["ads"]
        assert selection["phase"] == stats["phase"]


def count_leaves(data):
    """Count the numbers and strings in nested `data`, whatever their keys."""
    if isinstance(data, msgspec.Struct):
        data = decode_state(encode_state(data))
    if isinstance(data, np.ndarray):
        return Counter(data.ravel().tolist())
    if isinstance(data, dict | list):
        return sum(map(count_leaves, data.values() if isinstance(data, dict) else data), Counter())
    return Counter([data] * (data is not None))


def test_migration_keeps_every_value_of_every_policy_state():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(read_fixture("sqlite.sql.gz"))
        bodies = connection.execute("SELECT body FROM documents WHERE kind = 'policy'").fetchall()
    states = [item for (body,) in bodies for item in decode_state(body).items()]
    assert {name for name, data in states if data} == POLICIES.keys() - {"uniform"}
    for name, data in states:
        assert not count_leaves(data) - count_leaves(POLICIES[name].load_state(data)), name


@pytest.mark.parametrize("export_name", ["export.parquet", "export.csv.gz"])
def test_export_gives_the_same_counts_and_estimates(export_name):
    expected = json.loads(read_fixture("export.json"))
    diagnosis = json.loads(run_sortucb("diagnose", RELEASE / export_name, "--json").stdout)
    assert_contains(
        diagnosis, {key: expected["diagnose"][key] for key in ("log", "sizes", "positions")}
    )
    command = "evaluate", RELEASE / export_name, "--target", "uniform", "--json"
    estimates = json.loads(run_sortucb(*command).stdout)["estimates"]
    for name in ("ips", "snips"):
        assert_contains(estimates[name]["value"], expected["evaluate"]["estimates"][name]["value"])


def test_simulator_example_prints_what_its_comments_show(capsys):
    example = read_fixture("simulator_example.txt")
    exec(example, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"  # (.*)", example)
