"""Whatever Spanner is left to do, a foreign table answers as a local copy of it does."""

import base64
import math
import random

import pytest

NAN = math.nan
NINES = "9" * 29 + "." + "9" * 9
NOON = "2024-03-01T12:00:00"

# For each column: its type in GoogleSQL and in the PostgreSQL dialect, its values, and SQL to compare it with.
COLUMNS = {
    "i": ("INT64", "bigint", [0, 1, -1, 2**63 - 1, -(2**63)], ["0", "1::int2", "-1", "1.5", str(2**63 - 1)]),
    "j": ("INT64", "bigint", [0, 1, 7], ["0", "7", "3000000000", "i"]),
    "b": ("BOOL", "boolean", [True, False], ["true", "false"]),
    "f": (
        "FLOAT64",
        "float8",
        [0.0, -0.0, 0.1, -1.0, NAN, math.inf, -math.inf],
        ["0", "'-0'", "0.1", "0.1::float4", "'NaN'", "'Infinity'", "'-Infinity'", "f"],
    ),
    "r": ("FLOAT32", None, [0.0, 0.1, NAN, math.inf], ["0.1", "0.1::float4", "'NaN'", "1e300", "0"]),
    "n": (
        "NUMERIC",
        "numeric",
        ["0", "1.5", "0.000000001", "-0.000000001", NINES, f"-{NINES}"],
        ["0", "1.50", "1e-10", "-1e-10", "1e29", "-1e29", f"{NINES}1", f"-{NINES}1", "'NaN'", "'-Infinity'", "1e2000"],
    ),
    "s": (
        "STRING(MAX)",
        "text",
        ["", "a", "B", "ab", "a\nb", "a_", "a%", "a\\", "é", "\uffff", "😀", "it's"],
        ["''", "'a'", "'B'", "'é'", "'\uffff'", "'it''s'", "'a' COLLATE \"C\"", "'a' COLLATE \"und-x-icu\""],
    ),
    "y": ("BYTES(MAX)", "bytea", [b"", b"\0", b"a", b"\xff"], ["''", r"'\x00'", "'a'", r"'\xfe'"]),
    "d": (
        "DATE",
        "date",
        ["0001-01-01", "2024-03-01", "9999-12-31"],
        ["'0001-01-01'", "'0001-12-31 BC'", "'2024-03-01'", "'10000-01-01'", "'infinity'", "now()"],
    ),
    "t": (
        "TIMESTAMP",
        "timestamptz",
        [f"{NOON}Z", f"{NOON}.000000500Z", f"{NOON}.000001Z", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999999Z"],
        [
            f"'{NOON}Z'",
            f"'{NOON}.000001Z'",
            "'9999-12-31 23:59:59.999999Z'",
            "'0001-01-01Z'",
            "'-infinity'",
            "'10000-01-01Z'",
            "date '2024-03-02'",
            "timestamp '2024-03-01 13:00'",
            "date '5000000-01-01'",
        ],
    ),
}
PATTERNS = ["'a%'", "'%'", "'_'", "'a_'", "'a%b'", r"'a\_'", r"'a\\'", "'%''%'", "'é%'", "''", "NULL"]
OPERATORS = ["=", "<>", "<", "<=", ">", ">="]


class Queries:
    def __init__(self, columns, seed):
        self.columns = columns
        self.random = random.Random(seed)

    def test(self):
        pick = self.random.choice
        name = pick(self.columns)
        values = COLUMNS[name][3]
        plain = [value for value in values if "COLLATE" not in value and "5000000" not in value] + ["NULL"]
        listed = ", ".join(self.random.sample(plain, 2))
        return pick(
            [
                f"{name} {pick(OPERATORS)} {pick(values)}",
                f"{name} {pick(OPERATORS)} {pick(values)}",
                f"{pick(values)} {pick(OPERATORS)} {name}",
                f"{name} {pick(['IN', 'NOT IN'])} ({listed})",
                pick([f"{name} IS NULL", "b", "b IS TRUE", "b IS FALSE", "b IS UNKNOWN", "starts_with(s, 'a')"]),
                pick([f"s LIKE {pick(PATTERNS)}", "j = ANY('{}')", "j <> ALL('{}')", "j % 2 = 1"]),
            ]
        )

    def condition(self, depth):
        if depth == 0 or self.random.random() < 0.4:
            return self.random.choice(["{}", "{}", "NOT ({})"]).format(self.test())
        form = self.random.choice(["({} AND {})", "({} OR {})", "NOT ({} AND {})"])
        return form.format(self.condition(depth - 1), self.condition(depth - 1))

    def query(self):
        """Rows that tie are alike in all that is selected, so there is one right answer."""
        pick = self.random.choice
        keys = self.random.sample([*self.columns, 's COLLATE "C"'], pick([0, 1, 1, 2])) + pick([[], ["id"]]) or ["id"]
        order = ", ".join(key + pick(["", " DESC"]) + pick(["", " NULLS FIRST", " NULLS LAST"]) for key in keys)
        shown = ", ".join(f"({key} + 0)::text" if key in ("f", "r") else f"({key})::text" for key in keys)
        limit = pick(["", "", " LIMIT 7", " LIMIT 5 OFFSET 3", " OFFSET 20", " LIMIT 0", " LIMIT (SELECT 9)"])
        return f"SELECT ARRAY[{shown}] FROM <table> WHERE {self.condition(2)} ORDER BY {order}{limit}"


def create_table(emulator, dialect):
    which = 0 if dialect == "googlesql" else 1
    columns = {name: column for name, column in COLUMNS.items() if column[which]}
    listed = ", ".join(f"{name} {column[which]}" for name, column in columns.items())
    ddl = [f"(id INT64 NOT NULL, {listed}) PRIMARY KEY (id)", f"(id bigint PRIMARY KEY, {listed})"][which]
    spanner = emulator.create_database(f"CREATE TABLE things {ddl}", dialect=dialect)
    pick = random.Random(0).choice
    rows = [{"id": id} | {name: pick([*column[2], None]) for name, column in columns.items()} for id in range(60)]
    spanner.write("things", [row | {"y": row["y"] and base64.b64encode(row["y"])} for row in rows])
    return spanner, list(columns)


def remote_sql(db, query):
    lines = db.column(f"EXPLAIN (VERBOSE, COSTS OFF) {query}")
    return " ".join(line.partition("Remote SQL: ")[2] for line in lines).strip()


@pytest.mark.parametrize("dialect", ["googlesql", "postgresql"])
def test_results_equal_those_of_a_local_copy(db, spanner_emulator, dialect):
    spanner, columns = create_table(spanner_emulator, dialect)
    db.sql(f"IMPORT FOREIGN SCHEMA public FROM SERVER {spanner.create_server(db)} INTO public")
    db.sql("ALTER FOREIGN TABLE things ALTER j TYPE int; CREATE TABLE copy AS TABLE things")
    db.sql("SET TimeZone = 'Europe/Paris'; SET DateStyle = 'German'")

    # In its PostgreSQL dialect, the emulator crashes on a valid sort that this seed makes a little later.
    count = 200 if dialect == "googlesql" else 90
    queries = Queries(columns, seed=1)
    singles = [f"{name} {op} {value}" for name in columns for value in COLUMNS[name][3] for op in OPERATORS]
    tried = [f"SELECT id FROM <table> WHERE {test} ORDER BY id" for test in singles]
    tried += [queries.query() for _ in range(count)]
    wrong = [q for q in tried if db.sql(q.replace("<table>", "things")) != db.sql(q.replace("<table>", "copy"))]
    assert not wrong

    sent = [remote_sql(db, query.replace("<table>", "things")) for query in tried[-count:]]
    for clause, least in {"WHERE": 0.3, "ORDER BY": 0.25, "LIMIT": 0.08}.items():
        assert sum(clause in sql for sql in sent) >= least * count


@pytest.mark.parametrize(
    ("encoding", "condition", "pushed"),
    [
        ("LATIN1", "s > 'z' COLLATE \"C\"", True),
        ("WIN1252", "s = '€'", True),
        ("WIN1252", "s < 'é' COLLATE \"C\"", False),
        ("WIN1252", r"s <> E'\x81'", False),
        ("SQL_ASCII", "s LIKE '__'", False),
        ("SQL_ASCII", "s > E'\\xc3' COLLATE \"C\"", False),
    ],
)
def test_other_encodings(make_db, spanner_emulator, encoding, condition, pushed):
    db = make_db(encoding)
    spanner = spanner_emulator.create_database("CREATE TABLE T (s STRING(MAX)) PRIMARY KEY (s)")
    spanner.write("T", [{"s": s} for s in ["a", "é", "ÿ" if encoding == "LATIN1" else "€"]])
    db.sql(f"CREATE FOREIGN TABLE t (s text) SERVER {spanner.create_server(db)}; CREATE TABLE copy AS TABLE t")
    query = f'SELECT s FROM <table> WHERE {condition} ORDER BY s COLLATE "C" LIMIT 2'
    assert db.sql(query.replace("<table>", "t")) == db.sql(query.replace("<table>", "copy")) != []
    assert ("@p1" in remote_sql(db, query.replace("<table>", "t"))) == pushed
