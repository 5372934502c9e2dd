"""Runs that the real pg_cron starts, on default worker settings."""

from conftest import give_up
from harness import wait_until
from harness.installation import pg_config
from harness.process import LOOPBACK

JOBS = 40
SETTINGS = {"shared_preload_libraries": "pg_cron", "max_worker_processes": 8, "cron.host": LOOPBACK}
WITH_LAUNCHER = {"shared_preload_libraries": "pg_cron, rivet"}
IN_WORKERS = {"cron.use_background_workers": "on"}
SETUPS = [WITH_LAUNCHER, IN_WORKERS, WITH_LAUNCHER | IN_WORKERS | {"cron.max_running_jobs": 2}]


def require_pg_cron():
    if not (pg_config("sharedir") / "extension/pg_cron.control").exists():
        give_up("pg_cron is missing: run dev/install-packages")


def schedule_jobs(cluster):
    db = cluster.connect()
    db.sql("CREATE EXTENSION rivet; CREATE EXTENSION pg_cron; CREATE TABLE t AS SELECT generate_series(1, 100) id")
    for number in range(JOBS):
        db.create_job(f"j{number}", {"query": "SELECT id FROM t, pg_sleep(0.02)"}, {"table": f"copy{number}"})
    db.create_job("broken", {"table": "missing"}, {"table": "never"})
    db.create_job("paused", {"table": "t"}, {"table": "never"})
    db.sql("SELECT rivet_pause('paused')")
    db.sql("SELECT cron.schedule(job, '* * * * *', format('SELECT rivet_run(%L)', job)) FROM rivet.jobs")
    return db


def first_runs(db):
    """What pg_cron says of each job's first run, once all have ended."""
    runs = db.sql(
        "SELECT DISTINCT ON (jobname) jobname, status, return_message FROM cron.job_run_details JOIN cron.job "
        "USING (jobid) WHERE status IN ('succeeded', 'failed') ORDER BY jobname, runid"
    )
    return {run.jobname: run for run in runs} if len(runs) == JOBS + 2 else None


def test_forty_jobs_due_in_the_same_minute_finish_and_a_failure_shows(make_cluster):
    """One test for all setups, so that they wait for the next minute together."""
    require_pg_cron()

    for db in [schedule_jobs(make_cluster(SETTINGS | setup)) for setup in SETUPS]:
        runs = wait_until(lambda db=db: first_runs(db), timeout=180, what="pg_cron to run each job")
        db.sql("UPDATE cron.job SET active = false")

        assert [run for run in runs.values() if run.status != "succeeded"] == [runs["broken"]]
        assert '"missing" does not exist' in runs["broken"].return_message
        assert "failed" in db.column("SELECT status FROM rivet.runs WHERE job = 'broken'")
        assert [db.value(f"SELECT count(*) FROM copy{number}") for number in range(JOBS)] == [100] * JOBS
        assert (db.last_run("paused"), db.value("SELECT to_regclass('never')")) == (None, None)
        db.close()
