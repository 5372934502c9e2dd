"""The races. To add one, write a module with a Race and its Peers, and list it here."""

from bench.peers.base import Race
from bench.peers.changes import ChangesRace
from bench.peers.parquet import ParquetRace
from bench.peers.pull import PullRace
from bench.peers.push import InsertAllRace, WriteRace, ZerobusRace

RACES: dict[str, type[Race]] = {
    race.name: race for race in (ParquetRace, InsertAllRace, WriteRace, ZerobusRace, PullRace, ChangesRace)
}
