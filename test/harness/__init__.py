"""Throw-away PostgreSQL servers with rivet installed, for the tests, the demo and the benchmarks."""

from harness.cluster import Cluster, temporary_cluster
from harness.database import Database, Error
from harness.installation import ROOT, Installation
from harness.process import free_port, wait_until

__all__ = ["ROOT", "Cluster", "Database", "Error", "Installation", "free_port", "temporary_cluster", "wait_until"]
