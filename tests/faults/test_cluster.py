"""A cluster is resharded or fails over under load, and no acknowledged event is lost."""

import subprocess
from itertools import batched

import pytest
from redis.crc import key_slot

from tests.harness.servers import REDIS_SERVER, RedisCluster, find_executable
from tests.harness.service import StoreLocations, run_sortucb
from tests.harness.traffic import AdServerClient
from tests.harness.waiting import wait_until

HEAD_KEY = "sortucb:{1}:head"  # the partition of the first slot
HASH_SLOT = key_slot(HEAD_KEY.encode())


@pytest.fixture
def cluster(tmp_path):
    """HASH_SLOT is the lowest of its node, so a reshard moves it first."""
    cluster = RedisCluster(tmp_path / "cluster", slot_bounds=(0, 5461, HASH_SLOT, 16384))
    yield cluster
    cluster.kill()


@pytest.fixture
def stores(cluster, tmp_path):
    return StoreLocations(tmp_path / "data", cluster.url)


def test_clicks_survive_a_migration_that_moves_the_stream_first(service, cluster):
    """The stream has moved, while the head and the open decisions are still on the source."""
    client = AdServerClient([service], "home", lambda ads: [0] * len(ads))
    client.send_requests(50)
    client.assert_counts_match()
    source = cluster.find_node(HEAD_KEY)
    target = next(node for node in cluster.nodes if node is not source)

    def migrate_keys(keys):
        for batch in batched(keys, 100, strict=False):
            source.client.migrate("127.0.0.1", target.port, batch, 0, 10_000)

    target.client.execute_command("CLUSTER", "SETSLOT", HASH_SLOT, "IMPORTING", source.id)
    source.client.execute_command("CLUSTER", "SETSLOT", HASH_SLOT, "MIGRATING", target.id)
    migrate_keys(["sortucb:{1}:stream"])
    selection = client.selections[0]
    body = {"decision_id": selection["decision_id"], "clicked": selection["ads"]}
    assert service.http.post("/feedback", json=body).status_code == 503
    assert service.http.get("/readyz").status_code == 503
    migrate_keys(source.client.keys("sortucb:{1}:*"))
    for node in target, source:
        node.client.execute_command("CLUSTER", "SETSLOT", HASH_SLOT, "NODE", target.id)

    assert service.send_feedback(selection, clicked=body["clicked"]).json()["status"] == "recorded"
    client.clicks.update((ad, len(selection["ads"])) for ad in selection["ads"])
    client.assert_counts_match()


def test_reshard_under_load_succeeds_without_data_loss(service, cluster):
    source = cluster.find_node(HEAD_KEY)
    target = next(node for node in cluster.nodes if node is not source)
    command = [find_executable(REDIS_SERVER.replace("server", "cli")), "--cluster", "reshard"]
    command += [f"127.0.0.1:{source.port}", "--cluster-from", source.id, "--cluster-to", target.id]
    command += ["--cluster-slots", "1", "--cluster-pipeline", "1", "--cluster-yes"]
    client = AdServerClient([service], "home")
    with client.run_in_background():
        client.wait_for_selections(1000)
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stdout + result.stderr
        client.wait_for_selections(200)
    assert cluster.find_node(HEAD_KEY) is target
    client.assert_counts_match()


def test_failover_of_a_killed_primary_loses_no_replicated_event(service, cluster):
    primary, replica = cluster.find_node(HEAD_KEY), cluster.add_node()
    wait_until(lambda: primary.id.encode() in replica.client.execute_command("CLUSTER", "NODES"))
    replica.client.execute_command("CLUSTER", "REPLICATE", primary.id)
    client = AdServerClient([service], "home")
    client.send_requests(200)
    client.assert_counts_match()
    primary.wait_for_replica(replica)
    primary.kill()
    with client.run_in_background():
        client.wait_for_selections(20, degraded=True)
        replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        client.wait_for_selections(200)
    client.assert_counts_match()


def test_user_without_dangerous_commands_can_serve_and_rebuild(service_factory, cluster, tmp_path):
    rules = "on", ">secret", "~sortucb:*", "+@all", "-@dangerous"
    for node in cluster.nodes:
        node.client.execute_command("ACL", "SETUSER", "restricted", *rules)
    url = cluster.url.replace("//", "//restricted:secret@")
    service = service_factory(StoreLocations(tmp_path / "data", url))
    service.put_slot("home", ads=list("abc"), max_size=2)
    client = AdServerClient([service], "home")
    client.send_requests(50)
    assert run_sortucb("rebuild", *service.stores.options).returncode == 0
    client.assert_counts_match()
    assert cluster.find_node(HEAD_KEY)
