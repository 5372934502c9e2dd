"""Random work on the table t, by several sessions at once. What PostgreSQL refuses is rolled back, as anywhere."""

import psycopg
from psycopg.pq import TransactionStatus

KEYS = 40
PARTITION_KEYS = 10

# A column's first letter fixes its family, so a name that comes back has a type that the targets can take.
TYPES = {"n": ["int", "bigint"], "s": ["varchar(5000)", "text"], "d": ["numeric(10, 2)", "numeric(14, 2)"]}
NAMES = [family + number for family in TYPES for number in "123"]
COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped"
LEAVES = "SELECT relid::text FROM pg_partition_tree('t') WHERE isleaf ORDER BY 1"

# Too long to stay in its row, and too random to compress.
LARGE = """CREATE FUNCTION large(seed int) RETURNS text IMMUTABLE
    RETURN (SELECT string_agg(md5(seed || '.' || i), '') FROM generate_series(1, 80) i)"""

# Classes of SQLSTATE: a lock that is taken, a constraint, and an object that is there, missing or in the wrong state.
REFUSALS = ("55", "23", "42P07", "42P01", "42701", "42809", "42P17", "0A000", "21000")


class Session:
    def __init__(self, source, name):
        self.source = source
        self.random = source.random
        self.name = name
        self.db = source.db.connect()
        self.begin_anew()

    def begin_anew(self):
        self.db.reconnect()
        self.db.sql("SET lock_timeout = '5ms'")
        self.savepoints = 0

    @property
    def is_open(self):
        return self.db.connection.info.transaction_status != TransactionStatus.IDLE

    def execute(self, statement):
        print(f"{self.name}: {statement};")
        try:
            self.db.sql(statement)
        except psycopg.Error as error:
            if not (error.sqlstate or "").startswith(REFUSALS):
                raise
            print(f"  -- refused: {error.diag.message_primary}")
            if self.is_open:
                self.execute(f"ROLLBACK TO s{self.savepoints}" if self.savepoints else "ROLLBACK")

    def end(self):
        if self.is_open:
            self.execute(self.random.choice(["COMMIT"] * 4 + ["ROLLBACK"]))

    def step(self):
        if not self.is_open and self.random.random() < 0.4:
            self.savepoints = 0
            self.execute("BEGIN")
        weights = {self.insert: 30, self.update: 30, self.change_key: 12, self.delete: 10, self.savepoint: 12}
        weights |= {self.end: 12, self.truncate: 1} | dict.fromkeys(self.upheavals(), self.source.unrest)
        try:
            self.random.choices(list(weights), list(weights.values()))[0]()
        except psycopg.errors.LockNotAvailable:
            self.execute("ROLLBACK")

    def upheavals(self):
        common = [self.add_column, self.drop_column, self.rename_column, self.retype_column, self.rewrite]
        return [*common, self.set_identity, *[self.attach, self.detach] * self.source.partitioned]

    # Parts of statements

    def columns(self):
        return sorted(set(self.db.column(COLUMNS)) - {"id"})

    def column(self):
        return self.random.choice(self.columns())

    def leaf(self):
        return self.random.choice(self.db.column(LEAVES) or ["t"])

    def key(self):
        return self.random.randrange(KEYS)

    def rows(self):
        return self.random.choice([f"id = {self.key()}", f"id % 5 = {self.key() % 5}"])

    def value(self, column):
        number = self.random.randrange(1000)
        choices = {"n": [f"{number}"] * 4, "s": [f"'v{number}'", *[f"large({number})"] * 3], "d": [f"{number}.25"] * 4}
        return self.random.choice([*choices[column[0]], "NULL"])

    def type(self, column):
        return self.random.choice(self.source.types[column[0]])

    # Rows

    def insert(self, table="t", keys=range(KEYS)):
        columns = [column for column in self.columns() if self.random.random() < 0.9]
        rows = [", ".join([str(key), *map(self.value, columns)]) for key in self.random.sample(keys, 3)]
        names = ", ".join(["id", *columns])
        self.execute(f"INSERT INTO {table} ({names}) VALUES ({'), ('.join(rows)}) ON CONFLICT DO NOTHING")

    def update(self):
        column = self.column()
        self.execute(f"UPDATE t SET {column} = {self.value(column)} WHERE {self.rows()}")

    def change_key(self):
        self.execute(f"UPDATE t SET id = {self.key()} WHERE id = (SELECT min(id) FROM t WHERE id >= {self.key()})")

    def delete(self):
        self.execute(f"DELETE FROM t WHERE {self.rows()}")

    def truncate(self):
        self.execute(f"TRUNCATE {self.random.choice(['t', self.leaf()])}")

    def savepoint(self):
        if not self.is_open:
            return
        if not self.savepoints or self.random.random() < 0.5:
            self.savepoints += 1
            self.execute(f"SAVEPOINT s{self.savepoints}")
        elif self.random.random() < 0.6:
            self.savepoints = self.random.randint(1, self.savepoints)
            self.execute(f"ROLLBACK TO s{self.savepoints}")
        else:
            self.savepoints -= 1
            self.execute(f"RELEASE s{self.savepoints + 1}")

    # Definitions

    def add_column(self):
        name = self.random.choice(sorted(set(NAMES) - set(self.columns())) or NAMES)
        value = self.value(name)
        default = self.random.choice(["", f" DEFAULT {value}", f" DEFAULT CASE WHEN random() < 2 THEN {value} END"])
        self.execute(f"ALTER TABLE t ADD {name} {self.type(name)}{default if value != 'NULL' else ''}")

    def drop_column(self):
        if len(self.columns()) > 2 and (column := self.column()) != self.source.filtered:
            self.execute(f"ALTER TABLE t DROP {column}")

    def rename_column(self):
        if (column := self.column()) != self.source.filtered:
            self.execute(f"ALTER TABLE t RENAME {column} TO {column[0]}{self.random.randint(1, 3)}")

    def retype_column(self):
        column = self.column()
        using = self.random.choice(["", f" USING reverse({column})" if column[0] == "s" else f" USING {column} + 1"])
        self.execute(f"ALTER TABLE t ALTER {column} TYPE {self.type(column)}{using}")

    def rewrite(self):
        leaf = self.leaf()
        unlogged = f"ALTER TABLE {leaf} SET UNLOGGED; DELETE FROM {leaf} WHERE {self.rows()}; "
        choices = [f"CLUSTER {leaf} USING {leaf}_pkey", f"{unlogged}ALTER TABLE {leaf} SET LOGGED"]
        self.execute(self.random.choice(choices + ["VACUUM FULL t", "VACUUM FREEZE t"] * (not self.is_open)))

    def set_identity(self):
        alter = f"ALTER TABLE {self.leaf()} REPLICA IDENTITY"
        blind = f"{alter} NOTHING; DELETE FROM t WHERE {self.rows()}; " * (self.random.random() < 0.3)
        self.execute(f"{blind}{alter} {self.random.choice(['FULL', 'DEFAULT'])}")

    def attach(self):
        """Fill a gap with a new partition, a table with rows, or one that was detached and has changed since."""
        gaps = [low for low in range(0, KEYS, PARTITION_KEYS) if f"t_{low}" not in self.db.column(LEAVES)]
        if not gaps:
            return
        low = self.random.choice(gaps)
        leaf, bounds = f"t_{low}", f"FOR VALUES FROM ({low}) TO ({low + PARTITION_KEYS})"
        fits = self.db.value("SELECT to_regclass(%s) IS NOT NULL", [leaf]) and self.layout(leaf) == self.layout("t")
        if not fits:
            self.execute(f"DROP TABLE IF EXISTS {leaf}")
            if self.random.random() < 0.4:
                self.execute(f"CREATE TABLE {leaf} PARTITION OF t {bounds}")
                return
            shuffled = self.random.sample(self.layout("t"), len(self.layout("t")))
            self.execute(f"CREATE TABLE {leaf} ({', '.join(shuffled)}, PRIMARY KEY (id))")
        if self.db.value("SELECT to_regclass(%s) IS NOT NULL", [leaf]) and self.layout(leaf) == self.layout("t"):
            self.insert(leaf)
            self.execute(f"DELETE FROM {leaf} WHERE id / {PARTITION_KEYS} <> {low // PARTITION_KEYS}")
            self.insert(leaf, range(low, low + PARTITION_KEYS))
            self.execute(f"ALTER TABLE t ATTACH PARTITION {leaf} {bounds}")

    def layout(self, table):
        query = """SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY 1"""
        return self.db.column(query, [table])

    def detach(self):
        if len(self.db.column(LEAVES)) > 1:
            leaf = self.leaf()
            self.execute(self.random.choice([f"ALTER TABLE t DETACH PARTITION {leaf}"] * 2 + [f"DROP TABLE {leaf}"]))


class Source:
    """`unrest` weighs each kind of DDL. Much of it has the table copied again, which would hide the stream's faults."""

    def __init__(self, db, random, partitioned, widens_integers):
        self.db = db
        self.random = random
        self.partitioned = partitioned
        self.unrest = random.choice([0.2, 1, 2])
        self.types = TYPES if widens_integers else TYPES | {"n": ["bigint"]}
        self.filtered = random.choice([None, None, "n1"])
        self.where = self.filtered and "n1 % 3 <> 0"

        db.sql(LARGE)
        columns = f"id int PRIMARY KEY, n1 {self.types['n'][0]}, s1 text, s2 varchar(5000)"
        db.sql(f"CREATE TABLE t ({columns}) {'PARTITION BY RANGE (id)' * partitioned}")
        for low in range(0, KEYS - PARTITION_KEYS, PARTITION_KEYS) if partitioned else []:
            db.sql(f"CREATE TABLE t_{low} PARTITION OF t FOR VALUES FROM ({low}) TO ({low + PARTITION_KEYS})")
        self.sessions = [Session(self, name) for name in "abc"]
        for _ in range(8):
            self.sessions[0].insert(keys=range(KEYS - PARTITION_KEYS))

    def work(self, steps):
        """The last session seldom moves, so its transactions span several runs."""
        for session in self.random.choices(self.sessions, [10, 5, 1], k=steps):
            session.step()

    def unblock(self):
        """End the transactions that a run is waiting for."""
        query = "SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE backend_type = 'rivet run'"
        blockers = self.db.column(query)
        for session in self.sessions:
            if session.db.pid in blockers:
                session.end()

    def end_transactions(self):
        for session in self.sessions:
            session.end()

    def reconnect(self):
        self.db.reconnect()
        for session in self.sessions:
            session.begin_anew()

    def state(self):
        columns = self.db.column(COLUMNS + " ORDER BY attnum")
        return columns, self.db.sql(f"SELECT {', '.join(columns)} FROM t WHERE {self.where or 'true'} ORDER BY id")
