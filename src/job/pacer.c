/*
 * pacer.c
 *		When a continuous job takes its next round.
 *
 * A round writes WAL itself, so new WAL cannot be the sign that there is work.  The sign is that a
 * transaction has ended which was not a continuous job's bookkeeping, this job's or another's.
 */
#include "postgres.h"

#include <time.h>

#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "storage/lwlock.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "job/mailbox.h"
#include "job/pacer.h"
#include "net/loop.h"
#include "job/progress.h"

#define LOCAL_POLL_MS 40
#define REMOTE_POLL_MS 1000

/* From the start of one round to that of the next. */
#define MIN_CYCLE_MS 50

/* Commits in other tables cost a fifth of a CPU at most, unless changes would wait too long. */
#define EMPTY_REST_FACTOR 4
#define MAX_EMPTY_REST_MS 5000

#define REPEAT_REST_MS 5000

/* The slot must also follow WAL that has no commits.  One segment may be a switch that we caused.
 */
#define MAX_UNREAD_SEGMENTS 2

struct Pacer
{
	bool is_remote;
	int64 rows_at_commit;

	/* As the last round began. */
	int64 began_at;
	clock_t cpu;
	int64 rows;
	uint64 transactions;
	XLogRecPtr wal_end;

	int64 rests_until;
	bool must_repeat;
};

/* A transaction that moved rows may have put them in a table that another job follows. */
static void
count_bookkeeping(XactEvent event, void *argument)
{
	Pacer *pacer = argument;

	if (event != XACT_EVENT_PRE_COMMIT)
		return;
	if (run_totals.rows_read == pacer->rows_at_commit &&
		TransactionIdIsValid(GetTopTransactionIdIfAny()))
		pg_atomic_fetch_add_u64(mailbox_bookkeeping_count(), 1);
	pacer->rows_at_commit = run_totals.rows_read;
}

/* Bookkeeping is counted just before it commits, so this can be low for a moment, but never high.
 */
static uint64
foreign_transactions(void)
{
	uint64 ended;

	LWLockAcquire(ProcArrayLock, LW_SHARED);
	ended = TransamVariables->xactCompletionCount;
	LWLockRelease(ProcArrayLock);
	return ended - pg_atomic_read_u64(mailbox_bookkeeping_count());
}

Pacer *
pacer_create(const Job *job)
{
	Pacer *pacer = MemoryContextAllocZero(TopMemoryContext, sizeof(Pacer));

	pacer->is_remote = job->model->spec->server != NULL;
	RegisterXactCallback(count_bookkeeping, pacer);
	return pacer;
}

void
pacer_begin_round(Pacer *pacer)
{
	pacer->began_at = loop_now();
	pacer->cpu = clock();
	pacer->rows = run_totals.rows_read;
	pacer->transactions = foreign_transactions();
	pacer->wal_end = GetXLogInsertRecPtr();
	current_run.min_cycle_ms = 0;
}

void
pacer_end_round(Pacer *pacer, bool must_repeat)
{
	int64 now = loop_now();
	int64 cpu_ms = (clock() - pacer->cpu) / (CLOCKS_PER_SEC / 1000);
	int64 rest = 0;
	int64 cycle = Max(current_run.min_cycle_ms, pacer->is_remote ? REMOTE_POLL_MS : MIN_CYCLE_MS);

	if (must_repeat)
		rest = REPEAT_REST_MS;
	else if (run_totals.rows_read == pacer->rows)
		rest = Min(EMPTY_REST_FACTOR * cpu_ms, MAX_EMPTY_REST_MS);
	pacer->rests_until = Max(now + rest, pacer->began_at + cycle);
	pacer->must_repeat = must_repeat;
	progress_set_phase(PHASE_IDLE);
}

static bool
may_have_work(const Pacer *pacer)
{
	return pacer->is_remote || pacer->must_repeat ||
		   (int64) (foreign_transactions() - pacer->transactions) > 0 ||
		   GetXLogInsertRecPtr() - pacer->wal_end > (uint64) MAX_UNREAD_SEGMENTS * wal_segment_size;
}

bool
pacer_wait(const Pacer *pacer, int limit_ms)
{
	int64 deadline = loop_now() + limit_ms;

	for (int64 now = loop_now(); now < pacer->rests_until || !may_have_work(pacer);
		 now = loop_now())
	{
		if (!may_have_work(pacer))
			progress_note_caught_up();
		if (now >= deadline)
			return false;
		worker_idle(now < pacer->rests_until ? Min(pacer->rests_until, deadline) - now
											 : LOCAL_POLL_MS);
	}
	return true;
}
