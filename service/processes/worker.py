"""The process that serves HTTP requests."""

import asyncio
import gc
import signal
import sys
from socket import socket

import uvicorn
import uvloop

from service.api import telemetry
from service.api.app import ASGIApp, create_app
from service.api.protocol import HttpProtocol
from service.config import Config
from service.processes.child import ReadyCallback
from service.runtime.tasks import run_periodically, spawn_task
from service.serving.engine import Engine

_GAUGE_INTERVAL_S = 1.0


def run_worker(on_ready: ReadyCallback, config: Config, listener: socket) -> None:
    uvloop.run(_run_engine(on_ready, config, listener))


async def serve_http(
    app: ASGIApp,
    listener: socket,
    on_ready: ReadyCallback,
    protocol: type[asyncio.Protocol] = HttpProtocol,
) -> None:
    """Serve until SIGTERM, then complete the requests in flight."""
    server_config = uvicorn.Config(
        app,
        http=protocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's, so that the balancer closes first
        timeout_graceful_shutdown=10,
    )
    server_config.load()
    # A full collection would traverse every imported module, adding tens of milliseconds.
    gc.freeze()
    gc.set_threshold(20_000)
    # Limits how long a planning thread can withhold the GIL from the event loop.
    sys.setswitchinterval(0.0005)
    server = uvicorn.Server(server_config)
    # uvicorn re-raises the signal after shutdown, before the caller has drained its buffers.
    signal.signal(signal.SIGTERM, server.handle_exit)
    on_ready()
    await server.serve([listener])


async def _run_engine(on_ready: ReadyCallback, config: Config, listener: socket) -> None:
    engine = Engine(config, on_drop=telemetry.DROPPED_DECISIONS.inc)
    await engine.start()

    async def sample_gauges() -> None:
        await telemetry.sample_gauges(engine)

    spawn_task(run_periodically("sampling metrics", sample_gauges, _GAUGE_INTERVAL_S))
    await serve_http(create_app(engine, config.keys), listener, on_ready)
    await engine.stop()
