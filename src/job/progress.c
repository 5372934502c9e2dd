/*
 * progress.c
 *		What a run is doing now, where every session can read it.
 *
 * Each run has a shared memory segment, and holds a lock whose tag is the segment's handle.  So the
 * lock table is the directory of runs: it needs no preloading, and no entry outlives its process.
 * run_totals itself moves into the segment, so that showing a count costs nothing beyond counting.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/spin.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "job/locks.h"
#include "job/progress.h"

typedef struct Board
{
	slock_t mutex; /* for all but the totals, each of which is read by itself */
	Progress progress;
} Board;

/* Ours, or NULL in a worker whose task is not a run. */
static Board *board;

const char *
progress_phase_name(Phase phase)
{
	static const char *const names[] = {
		[PHASE_STARTING] = "starting",	   [PHASE_SETTLING] = "settling",
		[PHASE_CAPTURING] = "capturing",   [PHASE_OPENING] = "opening",
		[PHASE_READING] = "copying",	   [PHASE_FINISHING] = "finishing",
		[PHASE_COMMITTING] = "committing", [PHASE_IDLE] = "idle",
	};

	return names[phase];
}

static void
take_totals_back(dsm_segment *segment, Datum home)
{
	run_move_totals((RunTotals *) DatumGetPointer(home));
	board = NULL;
}

void
progress_publish(const WorkerShared *run, int64 number, TimestampTz started_at)
{
	dsm_segment *segment = dsm_create(sizeof(Board), 0);

	dsm_pin_mapping(segment);
	on_dsm_detach(segment, take_totals_back, PointerGetDatum(&run_totals));
	board = dsm_segment_address(segment);
	SpinLockInit(&board->mutex);
	board->progress = (Progress){
		.pid = MyProcPid, .owner = run->owner, .number = number, .started_at = started_at};
	strlcpy(board->progress.job, run->job, sizeof(board->progress.job));
	strlcpy(board->progress.run_id, run->run_id, sizeof(board->progress.run_id));
	run_move_totals(&board->progress.totals);
	lock_announce_progress(dsm_segment_handle(segment));
	progress_set_phase(PHASE_STARTING);
}

static void
report_activity(const Progress *progress)
{
	char *job = quote_literal_cstr(progress->job);
	char *text = psprintf("rivet job %s: %s%s%s", job, progress_phase_name(progress->phase),
						  progress->table[0] != '\0' ? " " : "", progress->table);

	pgstat_report_activity(progress->phase == PHASE_IDLE ? STATE_IDLE : STATE_RUNNING, text);
	pfree(text);
	pfree(job);
}

void
progress_set_phase(Phase phase)
{
	TimestampTz now = GetCurrentTimestamp();

	if (board == NULL)
		return;
	SpinLockAcquire(&board->mutex);
	board->progress.phase = phase;
	if (phase == PHASE_READING)
	{
		board->progress.read_began_at = now;
		board->progress.rows_before_read = run_totals.rows_read;
		run_totals.rows_expected = 0;
	}
	SpinLockRelease(&board->mutex);
	report_activity(&board->progress);
}

void
progress_set_table(const char *table, int done, int total)
{
	int length =
		table != NULL ? pg_mbcliplen(table, (int) strlen(table), MAX_SHOWN_TABLE_BYTES) : 0;

	if (board == NULL)
		return;
	SpinLockAcquire(&board->mutex);
	strlcpy(board->progress.table, table != NULL ? table : "", length + 1);
	board->progress.tables_done = done;
	board->progress.tables = total;
	board->progress.share = 0;
	board->progress.phase = table != NULL ? PHASE_OPENING : PHASE_FINISHING;
	SpinLockRelease(&board->mutex);
	report_activity(&board->progress);
}

void
progress_set_share(double share)
{
	if (board == NULL)
		return;
	SpinLockAcquire(&board->mutex);
	board->progress.share = share;
	SpinLockRelease(&board->mutex);
}

void
progress_note_caught_up(void)
{
	TimestampTz now = GetCurrentTimestamp();

	if (board == NULL)
		return;
	SpinLockAcquire(&board->mutex);
	board->progress.caught_up_at = now;
	SpinLockRelease(&board->mutex);
}

/* NULL if the run has ended since the lock table was read.  A run's own query may be asking. */
static Progress *
copy_progress(dsm_handle handle)
{
	dsm_segment *own = dsm_find_mapping(handle);
	dsm_segment *segment = own != NULL ? own : dsm_attach(handle);
	Progress *copy;
	Board *other;

	if (segment == NULL)
		return NULL;
	copy = palloc(sizeof(Progress));
	other = dsm_segment_address(segment);
	SpinLockAcquire(&other->mutex);
	*copy = other->progress;
	SpinLockRelease(&other->mutex);
	if (own == NULL)
		dsm_detach(segment);
	return copy;
}

List *
progress_list(void)
{
	List *runs = NIL;
	ListCell *cell;

	foreach(cell, lock_list_progress())
	{
		Progress *progress = copy_progress(lfirst_oid(cell));

		if (progress != NULL)
			runs = lappend(runs, progress);
	}
	return runs;
}

Progress *
progress_of(const char *job)
{
	ListCell *cell;

	foreach(cell, progress_list())
	{
		if (strcmp(((Progress *) lfirst(cell))->job, job) == 0)
			return lfirst(cell);
	}
	return NULL;
}
