"""The baseline: an empty FastAPI route with pydantic models, on uvicorn with httptools."""

import socket
import sys

import uvloop
from fastapi import FastAPI
from pydantic import BaseModel
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.processes.worker import serve_http

app = FastAPI()


class BaselineRequest(BaseModel):
    slot: str


class BaselineResponse(BaseModel):
    decision_id: str
    ads: list[str]


@app.post("/select")
async def return_empty_page(request: BaselineRequest) -> BaselineResponse:
    return BaselineResponse(decision_id="0", ads=[])


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=2048)
    uvloop.run(serve_http(app, listener, lambda: print("ready", flush=True), HttpToolsProtocol))
