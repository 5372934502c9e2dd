"""A repeated pull from Spanner, into a table in which one row in a hundred is missing."""

from bench.paths.pull import PullExisting


class Replace(PullExisting):
    name = "replace"

    def _prepare(self, tables: list[str]) -> None:
        super()._prepare(tables)
        for table in tables:
            self.db.sql(f"INSERT INTO {table} SELECT * FROM {self.data.relation} WHERE id % 100 <> 0")
            self.db.sql(f"VACUUM (ANALYZE) {table}")


class Upsert(Replace):
    name = "upsert"
    mode = "upsert"
