"""`sortucb demo`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from service.cli.options import Port
lazy from service.config import Config
lazy from service.processes.listener import create_listener, format_listener_url
lazy from service.processes.supervisor import run_supervisor
lazy from service.simulation.demo import run_demo_traffic
lazy from service.storage.sql.url import resolve_database_url


def run_demo(port: Port = 8000) -> None:
    """Run the service on simulated traffic, with a temporary data directory."""
    listener = create_listener("127.0.0.1", port)
    traffic_thread = Thread(
        target=run_demo_traffic, args=[format_listener_url(listener)], daemon=True
    )
    with TemporaryDirectory(prefix="sortucb-demo-") as data_directory:
        config = Config(resolve_database_url(None, Path(data_directory)))
        run_supervisor(config, listener, worker_count=1, on_ready=traffic_thread.start)
