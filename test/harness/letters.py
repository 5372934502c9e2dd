"""Shorthand for the dead letters of the job "j"."""

KEEP = {"on_bad_row": "dead_letter"}


def letters(db):
    return db.sql("SELECT * FROM rivet.dead_letters WHERE job = 'j' ORDER BY key, target")


def keys(db):
    return sorted(int(letter.key["id"]) for letter in letters(db))


def retry(db):
    return db.row("SELECT * FROM rivet_retry('j')")
