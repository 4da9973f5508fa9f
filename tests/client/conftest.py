import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sortucb_client import Client


@pytest.fixture
def client(service):
    with Client(service.url, select_timeout_s=60) as client:
        yield client


@pytest.fixture
def start_stub():
    """Serve `respond(body) -> (status, chunks of bytes, or a JSON object)`, and return the URL."""
    servers = []

    def start_server(respond):
        class StubHandler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                status, content = respond(body)
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.end_headers()
                    is_json = isinstance(content, dict)
                    self.wfile.writelines([json.dumps(content).encode()] if is_json else content)

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), StubHandler))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()
