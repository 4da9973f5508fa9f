"""Two replicas archive a Redis Cluster into PostgreSQL, and every event is counted once."""

import os
import signal
from contextlib import ExitStack

from tests.harness.fixtures import parametrize_stores
from tests.harness.service import run_sortucb
from tests.harness.traffic import AdServerClient
from tests.harness.waiting import wait_until


@parametrize_stores("cluster+postgresql")
def test_counts_match_after_an_archiver_is_killed_and_redis_is_rebuilt(service_factory, stores):
    replicas = [service_factory(stores) for _ in range(2)]
    clients = [AdServerClient(replicas, name) for name in "abc"]
    for client in clients:
        replicas[0].put_slot(client.slot, ads=list("wxyz"), max_size=2)
    wait_until(lambda: replicas[1].http.get("/slots/c").is_success)
    with ExitStack() as stack:
        for client in clients:
            stack.enter_context(client.run_in_background(connection_count=2))
        clients[0].wait_for_selections(50)
        os.kill(replicas[0].child_pids["archiver"], signal.SIGKILL)
        clients[1].wait_for_selections(50)
        assert run_sortucb("rebuild", *stores.options).returncode == 0
        clients[2].wait_for_selections(50)
    for client in clients:
        client.assert_counts_match()
