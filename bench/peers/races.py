"""The races. To add one, write a module with a Race and its Peers, and list it here."""

from bench.peers.base import Race
from bench.peers.changes import ChangesRace
from bench.peers.parquet import ParquetRace

RACES: dict[str, type[Race]] = {race.name: race for race in (ParquetRace, ChangesRace)}
