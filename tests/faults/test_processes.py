"""Processes are killed under load, and the counts still equal the client's."""

import os
import signal

import psutil

from tests.harness.fixtures import parametrize_stores
from tests.harness.traffic import AdServerClient
from tests.harness.waiting import wait_until

pytestmark = parametrize_stores("sqlite", "redis+postgresql")


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_killed_children_are_restarted_without_data_loss(service):
    client = AdServerClient([service], "home", accept_degraded=False)
    with client.run_in_background():
        for name in ("worker-1", "archiver", "worker-2", "archiver"):
            client.wait_for_selections(150)
            pid = service.child_pids[name]
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: service.child_pids[name] != pid)  # noqa: B023
        client.wait_for_selections(150)
    client.assert_counts_match()


def test_sigkill_of_all_processes_loses_no_acknowledged_write(service):
    client = AdServerClient([service], "home", accept_degraded=False)
    with client.run_in_background():
        client.wait_for_selections(300)
        service.kill()
        service.start()
        client.wait_for_selections(300)
    client.assert_counts_match()


def test_sigterm_completes_and_archives_requests_in_flight(service):
    client = AdServerClient([service], "home", get_click_rates=lambda ads: [0] * len(ads))
    with client.run_in_background():
        client.wait_for_selections(300)
        assert service.stop() == 0
    rows = service.stores.execute_sql("SELECT count(*) FROM decisions")
    assert rows == [(len(client.selections),)]


def test_children_exit_when_the_supervisor_is_killed(service):
    child_pids = [child.pid for child in psutil.Process(service.process.pid).children()]
    assert set(service.child_pids.values()) <= set(child_pids)
    service.process.kill()
    wait_until(lambda: all(map(has_exited, child_pids)))
