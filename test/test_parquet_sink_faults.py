"""Exactly once into Parquet files, whichever call to the file system fails or is the worker's last."""

import errno
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest

from harness import Cluster
from harness.parquet_dataset import Dataset
from harness.process import wait_until

KILL = 0

# Logs a process's calls on paths in a dataset, and sabotages the one that the file $PLAN numbers.
SABOTEUR = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int fails(const char *call, const char *path)
{
    static int calls;
    int step = -1, error = 0;
    FILE *file;

    if (strstr(path, "/dataset") == NULL)
        return 0;
    file = fopen(getenv("CALLS"), "a");
    fprintf(file, "%s %s\n", call, path);
    fclose(file);
    file = fopen(getenv("PLAN"), "r");
    fscanf(file, "%d %d", &step, &error);
    fclose(file);
    if (calls++ != step)
        return 0;
    if (error == 0)
        raise(SIGKILL);
    errno = error;
    return 1;
}

static const char *path_of(int fd)
{
    static char path[4096];
    char link[64];
    ssize_t length;

    sprintf(link, "/proc/self/fd/%d", fd);
    length = readlink(link, path, sizeof(path) - 1);
    path[length < 0 ? 0 : length] = 0;
    return path;
}

#define WRAP(name, path, ...) \
    { return fails(#name, path) ? -1 : ((__typeof__(name) *) dlsym(RTLD_NEXT, #name))(__VA_ARGS__); }

ssize_t write(int fd, const void *data, size_t size) WRAP(write, path_of(fd), fd, data, size)
int mkdir(const char *path, mode_t mode) WRAP(mkdir, path, path, mode)
int unlink(const char *path) WRAP(unlink, path, path)
int rmdir(const char *path) WRAP(rmdir, path, path)

int rename(const char *from, const char *to)
{
    if (strstr(to, ".old") != NULL ? fails("withdraw", from) : fails("rename", to))
        return -1;
    return ((__typeof__(rename) *) dlsym(RTLD_NEXT, "rename"))(from, to);
}

/* No test cuts the power, so nothing need wait for the disk. */
int fsync(int fd) { return fails("fsync", path_of(fd)) ? -1 : 0; }
int fdatasync(int fd) { return 0; }
int syncfs(int fd) { return 0; }
"""

# Rows 1 to 3 are there first. Then 4 to 6 are added, or take their place.
OLD, NEW = [1, 2, 3], [4, 5, 6]
INCREMENTAL = {"table": "t", "key": "id", "replication": {"type": "incremental"}}
JOBS = {
    "append": {"source": INCREMENTAL, "mode": "append", "partition_by": "d"},
    "replace": {"partition_by": "d"},
    "replace_one_file": {},
}


@pytest.fixture(scope="module")
def sabotaged_cluster(installation):
    cluster = Cluster(installation, {"fsync": "on", "recovery_init_sync_method": "syncfs", "checkpoint_flush_after": 0})
    source = cluster.write_file("saboteur.c", SABOTEUR)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", source.with_suffix(".so"), source], check=True, umask=0o022)
    files = {name: str(cluster.write_file(name, "")) for name in ("PLAN", "CALLS")}
    cluster.environment |= files | {"LD_PRELOAD": str(source.with_suffix(".so"))}
    with cluster:
        yield cluster


class Scene:
    """A job that has delivered the old rows, and has the new ones before it."""

    def __init__(self, db, job):
        self.db = db
        self.replaces = job != "append"
        self.out = Dataset(db)
        self.plan("")
        db.sql("SELECT rivet_drop_job(job) FROM rivet.jobs; DROP TABLE IF EXISTS t; CREATE TABLE t (id int, d date)")
        self.insert(OLD)
        db.run(self.out.define(**JOBS[job]))
        if self.replaces:
            db.sql("DELETE FROM t")
        self.insert(NEW)

    def insert(self, ids):
        self.db.sql("INSERT INTO t SELECT i, DATE '2024-01-01' + (i + 1) / 3 FROM unnest(%s::int[]) i", [ids])

    def plan(self, text):
        Path(self.db.cluster.environment["PLAN"]).write_text(text)

    def calls(self):
        """Run undisturbed, and return each call as (name, path)."""
        log = Path(self.db.cluster.environment["CALLS"])
        log.write_text("")
        self.db.run("j")
        return [(name, Path(path)) for name, path in map(str.split, log.read_text().splitlines())]

    def sabotage(self, step, error):
        """Returns the run's error, if the worker lives to raise one."""
        self.plan(f"{step} {error}")
        try:
            if error != KILL:
                return self.db.run_error("j")
            with self.db.cluster.expect_crash(), pytest.raises(psycopg.Error):
                self.db.run("j")
            return self.db.reconnect()
        finally:
            self.plan("")

    def check_recovery(self):
        self.db.run("j")
        assert (self.out.ids(), self.out.leftovers()) == (NEW if self.replaces else OLD + NEW, [])


@pytest.fixture
def db(sabotaged_cluster):
    with sabotaged_cluster.create_database() as db:
        yield db


def steps_of(calls, names):
    """Number the calls with these names, leaving out all writes to a file but its first and last."""
    return [
        step
        for step, call in enumerate(calls)
        if call[0] in names and not (call[0] == "write" and calls[step - 1] == call == calls[step + 1])
    ]


def first(calls, name, skip=0):
    return [step for step, call in enumerate(calls) if call[0] == name][skip]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    ("error", "names"),
    [(KILL, {"write", "withdraw", "rename", "unlink"}), (errno.ENOSPC, {"write", "fsync", "mkdir", "rename"})],
    ids=["kill", "disk_full"],
)
def test_fault_at_each_step(db, job, error, names):
    calls = Scene(db, job).calls()
    for step in steps_of(calls, names):
        scene = Scene(db, job)
        if raised := scene.sabotage(step, error):
            assert (raised.sqlstate, "No space left" in raised.message) == ("53100", True), calls[step]
            if not db.sql("SELECT 1 FROM rivet.intents"):
                assert (scene.out.ids(), scene.out.leftovers()) == (OLD, []), calls[step]

        seen = scene.out.ids()
        assert len(seen) == len(set(seen)), calls[step]
        if job == "append":
            assert seen[:3] == OLD, calls[step]
        elif job == "replace":
            assert set(seen) <= set(OLD) or set(seen) <= set(NEW), calls[step]
        else:
            assert seen in (OLD, NEW), calls[step]
        scene.check_recovery()


def test_everything_is_synced_in_order(db):
    scene = Scene(db, "replace")
    calls = scene.calls()
    published = first(calls, "rename")
    for step, (name, path) in enumerate(calls):
        if name == "write":
            assert {("fsync", path), ("fsync", path.parent)} <= set(calls[step : first(calls, "withdraw")])
        elif name == "withdraw":
            assert ("fsync", path.parent) in calls[step:published]
        elif name in ("rename", "mkdir"):
            assert ("fsync", path.parent) in calls[step:]
    assert {name for name, _ in calls} >= {"write", "withdraw", "rename", "mkdir"}


def half_published(db):
    step = first(Scene(db, "append").calls(), "rename", skip=1)
    scene = Scene(db, "append")
    bookmark = db.sql("TABLE rivet.bookmarks")
    assert "could not publish" in scene.sabotage(step, errno.EIO).message
    assert db.sql("TABLE rivet.bookmarks") == bookmark
    assert len(OLD) < len(scene.out.ids()) < len(OLD + NEW)
    return scene


def test_case_4_the_last_step_fails(db):
    half_published(db).check_recovery()


def test_drop_finishes_the_commit(db):
    scene = half_published(db)
    db.sql("SELECT rivet_drop_job('j')")
    assert (scene.out.ids(), scene.out.leftovers()) == (OLD + NEW, [])


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda staging: next(staging.iterdir()).write_text("cut")])
def test_rows_of_lost_files_are_read_again(db, lose):
    scene = half_published(db)
    lose(*scene.out.path.glob(".rivet-*"))
    scene.check_recovery()
    assert "read again" in db.notices[-1]


def test_files_lost_during_a_run_fail_it(db):
    scene = Scene(db, "append")
    db.sql("BEGIN; LOCK rivet.intents IN SHARE MODE")
    run = db.run_in_background("j")
    wait_until(lambda: db.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    shutil.rmtree(*scene.out.path.glob(".rivet-*"))
    db.sql("COMMIT")
    assert "were lost" in run.error().message
    scene.check_recovery()


def test_cancelled_run_leaves_nothing(db):
    out = Dataset(db)
    query = "SELECT i AS id, pg_sleep((i - 1) * 60)::text FROM generate_series(1, 2) i"
    run = db.run_in_background(out.define({"query": query}))
    wait_until(out.leftovers)
    run.cancel()
    assert run.error().sqlstate == "57014"
    wait_until(lambda: not out.leftovers())
    assert out.files() == []
