"""Databricks: the Zerobus ingest service and its workspace. Start with `service`, then `stream` for the faults."""

from .service import Zerobus
from .stream import Ack, EarlyOk, FailAfterStoring, Rotate, StopAcks

__all__ = ["Ack", "EarlyOk", "FailAfterStoring", "Rotate", "StopAcks", "Zerobus"]
