"""A repeated pull from Spanner, into a table that already has nearly the same rows."""

from bench.paths.pull import PullExisting, PullPartitioned


class Replace(PullExisting):
    """One row in a hundred is missing."""

    name = "replace"

    def _rows(self) -> str:
        return f"SELECT * FROM {self.data.relation} WHERE id % 100 <> 0"

    def _prepare(self, tables: list[str]) -> None:
        super()._prepare(tables)
        for table in tables:
            self.db.sql(f"INSERT INTO {table} {self._rows()}")
            self.db.sql(f"VACUUM (ANALYZE) {table}")


class Upsert(Replace):
    """One row in a hundred has changed: the table has NULL where the source has its first value."""

    name = "upsert"
    mode = "upsert"
    one_in = 100

    def _rows(self) -> str:
        first, *rest = (column.name for column in self.data.workload.columns)
        stale = f"CASE WHEN id % {self.one_in} <> 0 THEN {first} END"
        return f"SELECT id, {stale}, {', '.join(rest)} FROM {self.data.relation}"


class UpsertAll(Upsert):
    name = "upsert_all"
    one_in = 1


class UpsertPartitioned(Upsert, PullPartitioned):
    name = "upsert_partitioned"
