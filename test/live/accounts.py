"""The accounts that the environment names. Reading them connects to nothing."""

import json
import os
import secrets
from pathlib import Path

import pytest
import requests
from google.auth.transport.requests import Request
from google.oauth2 import credentials, service_account

PREFIX = "RIVET_LIVE_"
# A service's variable holds its server's options as JSON: those that it must have, and the variables that it needs.
SERVICES = {
    "SPANNER": (["project_id", "instance"], ["GOOGLE_KEY"]),
    "BIGQUERY": (["project_id"], ["GOOGLE_KEY"]),
    "ZEROBUS": (["endpoint", "workspace_url", "warehouse_id"], ["CLIENT_ID", "CLIENT_SECRET", "SCHEMA"]),
}
COSTS = {
    "SPANNER": "two small databases in your instance for a few minutes, which add only their storage to its price",
    "BIGQUERY": "about 50 queries of 10 MB or less and under 1 MB streamed, about a cent on demand",
    "ZEROBUS": "a few minutes of your SQL warehouse, and then its idle time until it stops",
}
TIMEOUT = 60


def variable(name):
    return os.environ.get(PREFIX + name, "").strip()


def chosen_services():
    return [service for service in SERVICES if variable(service)]


def check_environment():
    if not chosen_services():
        names = ", ".join(PREFIX + service for service in SERVICES)
        raise pytest.UsageError(f"no account is named, so nothing was run. Set any of {names}: see docs/unverified.md.")
    for service in chosen_services():
        required, variables = SERVICES[service]
        try:
            given = json.loads(variable(service)).keys()
        except (ValueError, AttributeError):
            raise pytest.UsageError(f"{PREFIX}{service} must be a JSON object of server options.") from None
        missing = [f'the option "{name}"' for name in required if name not in given]
        if missing := missing + [PREFIX + name for name in variables if not variable(name)]:
            raise pytest.UsageError(f"{PREFIX}{service} also needs {', '.join(missing)}.")
        if "GOOGLE_KEY" in variables and not Path(variable("GOOGLE_KEY")).is_file():
            raise pytest.UsageError(f"{PREFIX}GOOGLE_KEY must be the path of a service account's key file.")


def server_options(service):
    if service not in chosen_services():
        pytest.skip(f"{PREFIX}{service} is not set")
    return json.loads(variable(service))


def new_name():
    return f"rivet_live_{secrets.token_hex(6)}"


def http_session(options):
    """Trusts what the server with these options does. Like the throw-away server, it uses no proxy."""
    session = requests.Session()
    session.trust_env = False
    session.verify = options.get("ca_file", True)
    return session


def google_mapping():
    return {"auth": "service_account_key", "json": Path(variable("GOOGLE_KEY")).read_text(encoding="utf-8-sig")}


def google_credentials(options):
    """A bare token, good for an hour, so that no client renews it at a host of its own choice."""
    key = json.loads(google_mapping()["json"])
    if "token_endpoint" in options:
        key["token_uri"] = f"{options['token_endpoint']}/token"
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    account = service_account.Credentials.from_service_account_info(key, scopes=scopes)
    account.refresh(Request(http_session(options)))
    return credentials.Credentials(account.token)
