import pytest

from .accounts import COSTS, check_environment, chosen_services


def pytest_configure():
    check_environment()


def pytest_report_header():
    return ["This uses your own accounts, and may cost:", *(f"  {name}: {COSTS[name]}" for name in chosen_services())]


@pytest.fixture
def db(cluster):
    """With rivet's own retries and deadlines, which real services need."""
    with cluster.create_database() as database:
        yield database
