"""What stands before Gradio, which would fetch a URL that a request names, and has routes that we do not need.

Only the page, its own assets, uploads and the queue are let through.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmstyle.serving.uploads import MAX_BYTES, Uploads

MAX_JSON = 64 << 10  # bytes in any request but an upload

_API = "/gradio_api"
_READ = re.compile(
    r"/(|config/?|theme\.css|favicon\.ico|(assets|static|svelte)/[\w./@-]+)"
    rf"|{_API}/(info/?|app_id/?|openapi\.json|queue/(data|status)|heartbeat/[\w-]+|call/(v2/)?\w+/\w+)"
)
_CALL = re.compile(rf"{_API}/(queue/join|cancel|reset/?|call/(v2/)?\w+/?)")
_POLICY = (  # the browser then loads nothing from another host, whatever a release of Gradio asks for
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; object-src 'none'; frame-ancestors 'self'"
)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Gate:
    def __init__(self, app: ASGIApp, uploads: Uploads, host: str) -> None:
        self.app, self.uploads, self.private = app, uploads, host in _LOOPBACK

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        try:
            answer, receive = await self._route(scope, receive)
        except HTTPException as refusal:
            answer = PlainTextResponse(refusal.detail, refusal.status_code)
        except ClientDisconnect:
            return None
        return await answer(scope, receive, with_policy)

    async def _route(self, scope: Scope, receive: Receive) -> tuple[ASGIApp, Receive]:
        """Return what is to answer a request, and the request's body."""
        path, request = scope["path"], Request(scope)
        # Another site's page could otherwise reach a private server: by a name that it points here, or by a form.
        if self.private and request.url.hostname not in _LOOPBACK:
            raise HTTPException(403, "this server answers only at 127.0.0.1; to share it, start it with --host")
        if scope["method"] == "POST" and request.headers.get("sec-fetch-site") == "cross-site":
            raise HTTPException(403, "this server takes no requests from other sites' pages")
        if scope["method"] in ("GET", "HEAD"):
            if path == f"{_API}/upload_progress":
                return Response('data: {"msg": "done"}\n\n', media_type="text/event-stream"), receive
            if (_READ.fullmatch(path) and ".." not in path) or path.removeprefix(f"{_API}/file=") in self.uploads:
                return self.app, receive
        elif scope["method"] == "POST" and path == f"{_API}/upload":
            return await self._upload(scope, receive), receive
        elif scope["method"] == "POST" and _CALL.fullmatch(path):
            body = await Request(scope, _limited(receive, MAX_JSON, f"a request may have {MAX_JSON >> 10} KB")).body()
            self._require_uploads(body)
            return self.app, _replaying(body, receive)
        raise HTTPException(404, "not found")

    async def _upload(self, scope: Scope, receive: Receive) -> Response:
        refusal = f"the file is too large: this server takes up to {MAX_BYTES >> 20} MB"
        request = Request(scope, _limited(receive, MAX_BYTES + 4096, refusal))  # with room for the form's own lines
        async with request.form(max_files=1, max_fields=4) as form:
            if not isinstance(file := form.get("files"), UploadFile):
                raise HTTPException(400, 'send one file, in the form field "files"')
            return JSONResponse([await run_in_threadpool(self.uploads.add, file.filename or "", file.file)])

    def _require_uploads(self, body: bytes) -> None:
        try:
            paths = list(_paths(json.loads(body)))
        except (ValueError, RecursionError):
            raise HTTPException(400, "the request is not JSON, or is nested too deeply") from None
        if not all(path in self.uploads for path in paths):
            raise HTTPException(400, "a file must be uploaded for each request: no URL or other path is opened")


def _paths(value: Any) -> Iterator[Any]:
    if isinstance(value, dict) and "path" in value:
        yield value["path"]
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _paths(item)


def _limited(receive: Receive, limit: int, refusal: str) -> Receive:
    size = 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        if (size := size + len(message.get("body", b""))) > limit:
            raise HTTPException(413, refusal)
        return message

    return counting


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
