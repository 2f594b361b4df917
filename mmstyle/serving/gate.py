"""What every request passes first: the checks on who asks, and the few routes that there are.

Gradio would fetch a URL that a request names, so only its queue is let through, with files that were uploaded here.
"""

import hmac
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmstyle.serving.page import Page
from mmstyle.serving.uploads import MAX_BYTES, Uploads

MAX_JSON = 64 << 10  # bytes in any request but an upload

_API = "/gradio_api"
_READ = re.compile(
    rf"/config/?|{_API}/(info/?|app_id/?|openapi\.json|queue/(data|status)|heartbeat/[\w-]+|call/(v2/)?\w+/\w+)"
)
_CALL = re.compile(rf"{_API}/(queue/join|cancel|reset/?|call/(v2/)?\w+/?)")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'self'",
    "Referrer-Policy": "no-referrer",  # the address may hold the secret
}
_FORM = 1 << 20  # bytes for a form's fields, beside its file


class Gate:
    """Stands before the page and Gradio's `api`.

    Args:
        secret: every path must begin with it. Without one, only this machine's own names for itself are answered.
    """

    def __init__(self, api: ASGIApp, page: Page, uploads: Uploads, secret: str = "") -> None:
        self.api, self.page, self.uploads, self.secret = api, page, uploads, secret

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.api(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": list(message["headers"])}  # a file's response is sent many times
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            scope = self._admitted(scope)
            answer, receive = await self._route(scope, receive)
            await answer(scope, receive, with_headers)
        except HTTPException as refusal:
            await JSONResponse({"error": refusal.detail}, refusal.status_code)(scope, receive, with_headers)
        except MultiPartException as fault:
            await JSONResponse({"error": fault.message}, 400)(scope, receive, with_headers)
        except ClientDisconnect:
            return None

    def _admitted(self, scope: Scope) -> Scope:
        """Refuse a stranger's request, and take the secret out of the path of any other."""
        request = Request(scope)
        # Another site's page could otherwise reach a private server: by a form, or by a name that it points here.
        if scope["method"] == "POST" and request.headers.get("sec-fetch-site") == "cross-site":
            raise HTTPException(403, "this server takes no requests from other sites' pages")
        if not self.secret:
            if request.url.hostname not in ("127.0.0.1", "localhost", "::1", scope["server"][0]):
                raise HTTPException(403, "this server answers only at 127.0.0.1; to share it, start it with --host")
            return scope
        given, slash, rest = scope["path"][1:].partition("/")
        if not hmac.compare_digest(given.encode(), self.secret.encode()):
            raise HTTPException(403, "this server needs its secret: use the whole link that it printed at its start")
        return {**scope, "path": slash + rest, "raw_path": quote(slash + rest).encode()}

    async def _route(self, scope: Scope, receive: Receive) -> tuple[ASGIApp, Receive]:
        """Return what is to answer a request, and the request's body."""
        path, too_large = scope["path"], f"the file is too large: this server takes up to {MAX_BYTES >> 20} MB"
        if scope["method"] in ("GET", "HEAD"):
            if not path:  # the page names its files from the slash on
                return RedirectResponse(f"./{self.secret}/"), receive
            if path in self.page.files:
                return self.page.files[path], receive
            if path == f"{_API}/upload_progress":
                return Response('data: {"msg": "done"}\n\n', media_type="text/event-stream"), receive
            if _READ.fullmatch(path):
                return self.api, receive
        elif scope["method"] == "POST" and path == "/answer":
            return self.page.answer, _limited(receive, MAX_BYTES + _FORM, too_large)
        elif scope["method"] == "POST" and path == f"{_API}/upload":
            return await self._upload(scope, _limited(receive, MAX_BYTES + 4096, too_large)), receive
        elif scope["method"] == "POST" and _CALL.fullmatch(path):
            body = await Request(scope, _limited(receive, MAX_JSON, f"a request may have {MAX_JSON >> 10} KB")).body()
            self._require_uploads(body)
            return self.api, _replaying(body, receive)
        raise HTTPException(404, "not found")

    async def _upload(self, scope: Scope, receive: Receive) -> Response:
        async with Request(scope, receive).form(max_files=1, max_fields=4) as form:
            if not isinstance(file := form.get("files"), UploadFile):
                raise HTTPException(400, 'send one file, in the form field "files"')
            return JSONResponse([await run_in_threadpool(self.uploads.add, file.filename or "", file.file)])

    def _require_uploads(self, body: bytes) -> None:
        try:
            paths = list(_paths(json.loads(body)))
        except (ValueError, RecursionError):
            raise HTTPException(400, "the request is not JSON, or is nested too deeply") from None
        if not all(path in self.uploads for path in paths):
            cause = "a file must be uploaded for each request, so upload it again. No URL or other path is opened"
            raise HTTPException(400, cause)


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
