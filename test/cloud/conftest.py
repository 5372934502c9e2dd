"""What Google's clients need to reach the stand-ins, and nothing else."""

import pytest
from google.auth.transport.requests import AuthorizedSession, Request
from google.oauth2.credentials import Credentials
from requests import Session


def confine(session, certificates):
    session.trust_env = False
    session.verify = str(certificates.ca_file)
    return session


@pytest.fixture
def http(certificates):
    with confine(Session(), certificates) as session:
        yield session


@pytest.fixture
def google_credentials(google_auth):
    return Credentials(google_auth.issue("tester")["access_token"])


@pytest.fixture
def authorized_http(google_credentials, certificates, http):
    with confine(AuthorizedSession(google_credentials, auth_request=Request(http)), certificates) as session:
        yield session
