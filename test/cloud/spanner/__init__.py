"""A stand-in for Cloud Spanner's gRPC API, built on Google's own protos. See `Spanner`."""

from .database import COMMIT_TIMESTAMP, Table
from .service import Spanner
from .stream import Part, Shape
from .types import Type

__all__ = ["COMMIT_TIMESTAMP", "Part", "Shape", "Spanner", "Table", "Type"]
