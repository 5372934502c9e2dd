"""A stand-in for BigQuery. Each part of the API is a module with its own routes."""

from .service import BigQuery
from .store import Dataset, Table
from .values import JSON_NULL

__all__ = ["JSON_NULL", "BigQuery", "Dataset", "Table"]
