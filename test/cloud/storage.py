"""A stand-in for Cloud Storage's JSON API."""

import base64
import re
from typing import Any

import google_crc32c

from .auth import GoogleAuth
from .faults import Fail
from .google_errors import error_body
from .rest import Reply, RestService, Route
from .service import Request
from .tls import Identity
from .uploads import Uploads

_UPLOAD_PATH = "/upload/storage/v1/b/{bucket}/o"
_OBJECTS_PATH = "/storage/v1/b/{bucket}/o"


class Storage(RestService):
    """`buckets` maps each bucket to its objects' names and bytes; one named "bucket" exists from the start.

    Calls are named "upload.begin", "upload.put", "upload.cancel", and "objects." with "list", "get" or "delete".
    A listing has `page_size` objects a page. With `corrupt_uploads`, a bit of each upload flips on the way.
    With `read_only`, the account may create no object; "buckets.testIamPermissions" says so.
    """

    def __init__(self, auth: GoogleAuth | None = None, tls: Identity | None = None) -> None:
        self.auth = auth
        self.buckets: dict[str, dict[str, bytes]] = {"bucket": {}}
        self.uploads = Uploads()
        self.page_size = 1000
        self.read_only = False
        self.corrupt_uploads = False
        routes = [
            Route("upload.begin", "POST", _UPLOAD_PATH, Storage._begin),
            Route("upload.put", "PUT", _UPLOAD_PATH, lambda _, request, bucket: self.uploads.put(request)),
            Route("upload.cancel", "DELETE", _UPLOAD_PATH, lambda _, request, bucket: self.uploads.cancel(request)),
            Route("buckets.testIamPermissions", "GET", "/storage/v1/b/{bucket}/iam/testPermissions", Storage._test),
            Route("objects.list", "GET", _OBJECTS_PATH, Storage._list),
            Route("objects.get", "GET", _OBJECTS_PATH + "/{name}", Storage._get),
            Route("objects.delete", "DELETE", _OBJECTS_PATH + "/{name}", Storage._delete),
        ]
        super().__init__(routes, tls)

    def matching(self, uri: str) -> list[bytes]:
        """What a load job reads for one URI, in which a `*` matches slashes too."""
        found = re.fullmatch(r"gs://([^/*]+)/([^*]*)(?:(\*)([^*]*))?", uri, re.DOTALL)
        if not found or "//" in uri[5:]:
            raise Fail(400, f"Invalid source URI: {uri}")
        pattern = re.escape(found[2]) + (".*" + re.escape(found[4]) if found[3] else "")
        with self.lock:
            objects = self.buckets.get(found[1], {})
            files = [objects[name] for name in sorted(objects) if re.fullmatch(pattern, name, re.DOTALL)]
        if not files:
            raise Fail(404, f"Not found: URI {uri}")
        return files

    def _bucket(self, bucket: str) -> dict[str, bytes]:
        if bucket not in self.buckets:
            raise Fail(404, "The specified bucket does not exist.")
        return self.buckets[bucket]

    def _describe(self, bucket: str, name: str) -> dict[str, str]:
        if name not in self._bucket(bucket):
            raise Fail(404, f"No such object: {bucket}/{name}")
        data = self.buckets[bucket][name]
        return {"bucket": bucket, "name": name, "size": str(len(data)), "crc32c": _crc32c(data), "generation": "1"}

    def _test(self, _: Request, bucket: str) -> Reply:
        self._bucket(bucket)
        return Reply({"permissions": ["storage.objects.get"] + ([] if self.read_only else ["storage.objects.create"])})

    def _begin(self, request: Request, bucket: str) -> Reply:
        if self.read_only:
            raise Fail(403, "The account does not have storage.objects.create access.")
        name = request.query.get("name") or (request.json if request.body else {}).get("name", "")
        if not 0 < len(name.encode()) <= 1024 or re.search("[\r\n]", name):
            raise Fail(400, "Invalid object name.")

        def check_precondition() -> None:
            if name in self._bucket(bucket) and request.query.get("ifGenerationMatch") == "0":
                raise Fail(412, "At least one of the pre-conditions you specified did not hold.")

        def complete(data: bytes, last: Request) -> Reply:
            check_precondition()
            if self.corrupt_uploads:
                data = bytes([data[0] ^ 1]) + data[1:]
            claimed = re.search(r"crc32c=([^, ]+)", last.headers.get("x-goog-hash", ""))
            if claimed and claimed[1] != _crc32c(data):
                raise Fail(400, f'Provided CRC32C "{claimed[1]}" doesn\'t match calculated CRC32C.')
            self.buckets[bucket][name] = data
            return Reply(self._describe(bucket, name))

        check_precondition()
        return self.uploads.begin(self.url, request, complete)

    def _list(self, request: Request, bucket: str) -> Reply:
        prefix, after = request.query.get("prefix", ""), base64.b64decode(request.query.get("pageToken", "")).decode()
        names = sorted(name for name in self._bucket(bucket) if name.startswith(prefix) and name > after)
        page = names[: min(self.page_size, int(request.query.get("maxResults", 1000)))]
        reply: dict[str, Any] = {"items": [self._describe(bucket, name) for name in page]} if page else {}
        if len(names) > len(page):
            reply["nextPageToken"] = base64.b64encode(page[-1].encode()).decode()
        return Reply({"kind": "storage#objects"} | reply)

    def _get(self, request: Request, bucket: str, name: str) -> Reply:
        resource = self._describe(bucket, name)
        if request.query.get("alt") != "media":
            return Reply(resource)
        if suffix := re.fullmatch(r"bytes=-(\d+)", request.headers.get("range", "")):
            return Reply(self.buckets[bucket][name][-int(suffix[1]) :], status=206)
        return Reply(self.buckets[bucket][name])

    def _delete(self, _: Request, bucket: str, name: str) -> Reply:
        self._describe(bucket, name)
        del self.buckets[bucket][name]
        return Reply(status=204)

    def _admit(self, request: Request) -> None:
        if self.auth and "upload_id" not in request.query:
            self.auth.verify(request, "devstorage.read_write")

    def _error_body(self, failure: Fail) -> Any:
        return error_body(failure)


def _crc32c(data: bytes) -> str:
    return base64.b64encode(google_crc32c.value(data).to_bytes(4, "big")).decode()
