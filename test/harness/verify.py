"""Shorthand for the result of rivet_verify."""


def verify(db, job="j"):
    return db.sql("SELECT * FROM rivet_verify(%s)", [job])


def statuses(db):
    return [row.status for row in verify(db) if row.status != "range"]


def verdict(db, status, job="j"):
    """The first row, which must have this status."""
    first = verify(db, job)[0]
    assert first.status == status, first.detail
    return first


def ranges(db):
    first, *rest = verify(db)
    assert first.status == "differs", first.detail
    return [(row.key_from, row.key_before, row.source_rows, row.target_rows) for row in rest]


def assert_names(db, keys, order):
    """Each key lies in a range, and the ranges hold no other source rows than these and their neighbours."""
    found = ranges(db)
    for key in map(order, keys):
        assert any(
            (low is None or order(low) <= key) and (high is None or key < order(high)) for low, high, *_ in found
        ), (key, found)
    assert sum(source_rows for _, _, source_rows, _ in found) <= 2 * len(keys), found
