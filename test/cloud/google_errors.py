"""Errors as BigQuery and Cloud Storage word them."""

from typing import Any

from .faults import Fail

_REASONS = {
    400: "invalid",
    401: "authError",
    403: "accessDenied",
    404: "notFound",
    409: "duplicate",
    412: "conditionNotMet",
    429: "rateLimitExceeded",
    500: "internalError",
    501: "notImplemented",
}


def error_body(failure: Fail) -> dict[str, Any]:
    reason = failure.reason or _REASONS.get(int(failure.status), "backendError")
    error = {"reason": reason, "domain": "global", "message": failure.message}
    return {"error": {"code": failure.status, "message": failure.message, "errors": [error]}}
