"""Google's resumable uploads, which Cloud Storage and BigQuery share."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from .faults import Fail
from .rest import Reply
from .service import Request

CHUNK_UNIT = 256 * 1024


@dataclass
class Upload:
    complete: Callable[[bytes, Request], Reply]
    data: bytearray = field(default_factory=bytearray)
    result: Reply | None = None


class Uploads:
    """`sessions.clear()` loses every upload. The next `short_writes` chunks are kept only in part."""

    def __init__(self) -> None:
        self.sessions: dict[str, Upload] = {}
        self.short_writes = 0

    def begin(self, url: str, request: Request, complete: Callable[[bytes, Request], Reply]) -> Reply:
        """`complete` gets the bytes and the last request, once."""
        if request.query.get("uploadType") != "resumable":
            raise Fail(400, "The stand-in takes only resumable uploads.")
        upload_id = secrets.token_urlsafe(32)
        self.sessions[upload_id] = Upload(complete)
        return Reply(headers={"Location": f"{url}{request.path}?uploadType=resumable&upload_id={upload_id}"})

    def put(self, request: Request) -> Reply:
        upload = self.sessions.get(request.query.get("upload_id", ""))
        if not upload:
            raise Fail(404, "No such upload.")
        if upload.result:
            return upload.result

        found = re.fullmatch(r"bytes (?:\*|(\d+)-(\d+))/(\*|\d+)", request.headers.get("content-range", ""))
        if not found or len(request.body) != (int(found[2]) - int(found[1]) + 1 if found[1] else 0):
            raise Fail(400, "Content-Range is missing, or does not match the body.")
        total = None if found[3] == "*" else int(found[3])
        if found[1]:
            self._keep(upload, int(found[1]), request.body, is_last=total == int(found[2]) + 1)

        if total is not None and total < len(upload.data):
            raise Fail(400, "The total is less than what was uploaded.")
        if total != len(upload.data):
            return Reply(status=308, headers={"Range": f"bytes=0-{len(upload.data) - 1}"} if upload.data else {})
        del self.sessions[request.query["upload_id"]]  # A refused upload is over.
        upload.result = upload.complete(bytes(upload.data), request)
        self.sessions[request.query["upload_id"]] = upload
        return upload.result

    def cancel(self, request: Request) -> Reply:
        self.sessions.pop(request.query.get("upload_id", ""), None)
        return Reply(status=499)

    def _keep(self, upload: Upload, start: int, chunk: bytes, is_last: bool) -> None:
        if start > len(upload.data):
            raise Fail(400, f"The chunk starts at {start}, past the {len(upload.data)} bytes received.")
        if not is_last and len(chunk) % CHUNK_UNIT:
            raise Fail(400, f"A chunk other than the last must be a multiple of {CHUNK_UNIT} bytes.")
        if self.short_writes:
            self.short_writes -= 1
            chunk = chunk[: len(chunk) // 2 // CHUNK_UNIT * CHUNK_UNIT]
        upload.data += chunk[len(upload.data) - start :]
