/*
 * watch.c
 *		Watching runs from another session: the functions behind the views, and notices.
 *
 * A view calls its functions with the reader's rights, so anyone may call these, and each checks
 * for itself whose job it tells of.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/wait.h"
#include "job/history.h"
#include "job/locks.h"
#include "job/progress.h"
#include "job/timetable.h"
#include "job/watch.h"
#include "postgres/slot.h"

#define UNKNOWN (-1)

PG_FUNCTION_INFO_V1(rivet_live_runs);
PG_FUNCTION_INFO_V1(rivet_crash_of);
PG_FUNCTION_INFO_V1(rivet_timetable);
PG_FUNCTION_INFO_V1(rivet_slot_name);

/* What follows from a run's counts. */
typedef struct Pace
{
	int64 rows_per_second;
	int percent;		/* or UNKNOWN */
	int64 seconds_left; /* or UNKNOWN */
} Pace;

static int interval_ms = 5000;

void
watch_define_settings(void)
{
	DefineCustomIntVariable("rivet.progress_interval",
							"Sets the time between progress notices while a job is waited for.",
							"0 turns them off.", &interval_ms, interval_ms, 0, PG_INT32_MAX,
							PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
}

static bool
may_watch(Oid owner)
{
	return has_privs_of_role(GetUserId(), owner) || has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);
}

static double
seconds_since(TimestampTz moment)
{
	return (double) Max(GetCurrentTimestamp() - moment, 1) / USECS_PER_SEC;
}

/* A read that has outrun its estimate has none, but for the steps before it. */
static Pace
pace_of(const Progress *run)
{
	double read = (double) (run->totals.rows_read - run->rows_before_read);
	double expected = (double) run->totals.rows_expected;
	Pace pace = {(int64) ((double) run->totals.rows_read / seconds_since(run->started_at)), UNKNOWN,
				 UNKNOWN};

	if (run->share > 0)
		pace.percent = (int) (100 * run->share);
	if (run->phase != PHASE_READING || expected == 0 || read > expected)
		return pace;
	pace.percent = (int) (100 * (run->share + (1 - run->share) * read / expected));
	if (read > 0)
		pace.seconds_left =
			(int64) Min(seconds_since(run->read_began_at) * (expected - read) / read, PG_INT32_MAX);
	return pace;
}

/* NULL if it is at work. */
static char *
waiting_for(const Progress *run)
{
	const PGPROC *process = BackendPidGetProc(run->pid);
	uint32 event = process != NULL ? process->wait_event_info : 0;
	List *blockers;

	if (event == wait_event(WAIT_FOR_SERVICE))
		return "a service";
	if (event == wait_event(WAIT_FOR_WRITERS))
		return "open transactions";
	if (event == wait_event(WAIT_FOR_RATE_LIMIT))
		return "the rate limit";
	blockers = lock_blockers(run->pid);
	if (blockers == NIL)
		return NULL;
	if (linitial_int(blockers) == 0)
		return "a lock of a prepared transaction";
	return psprintf("a lock of process %d", linitial_int(blockers));
}

static char *
describe(const Progress *run)
{
	StringInfo text = makeStringInfo();
	Pace pace = pace_of(run);
	const char *waiting = waiting_for(run);

	appendStringInfoString(text, progress_phase_name(run->phase));
	if (run->table[0] != '\0')
		appendStringInfo(text, " %s", run->table);
	if (run->table[0] != '\0' && run->tables > 1)
		appendStringInfo(text, " (table %d of %d)", run->tables_done + 1, run->tables);
	appendStringInfo(text, ", " INT64_FORMAT " rows at " INT64_FORMAT "/s", run->totals.rows_read,
					 pace.rows_per_second);
	if (pace.percent != UNKNOWN)
		appendStringInfo(text, ", %d%%", pace.percent);
	if (pace.seconds_left != UNKNOWN)
		appendStringInfo(text, ", about " INT64_FORMAT " s left", pace.seconds_left);
	if (waiting != NULL)
		appendStringInfo(text, ", waiting for %s", waiting);
	return text->data;
}

long
watch_tell_progress(const char *job, TimestampTz *told_at, long limit_ms)
{
	TimestampTz now = GetCurrentTimestamp();

	if (interval_ms == 0)
		return limit_ms;
	if (*told_at == 0)
		*told_at = now;
	if (TimestampDifferenceExceeds(*told_at, now, interval_ms))
	{
		const Progress *run = progress_of(job);

		ereport(NOTICE, errmsg("job \"%s\": %s", job,
							   run != NULL ? describe(run) : "waiting for a background worker"));
		*told_at = now;
	}
	return Min(limit_ms, interval_ms - TimestampDifferenceMilliseconds(*told_at, now));
}

static NullableDatum
datum_if(bool is_known, Datum value)
{
	return (NullableDatum){value, !is_known};
}

static NullableDatum
text_or_null(const char *text)
{
	return datum_if(text != NULL && text[0] != '\0', text != NULL ? CStringGetTextDatum(text) : 0);
}

static void
return_row(FunctionCallInfo fcinfo, const NullableDatum *row, int count)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Datum *values = palloc(sizeof(Datum) * count);
	bool *nulls = palloc(sizeof(bool) * count);

	for (int i = 0; i < count; i++)
	{
		values[i] = row[i].value;
		nulls[i] = row[i].isnull;
	}
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

static void
return_run(FunctionCallInfo fcinfo, const Progress *run)
{
	Pace pace = pace_of(run);
	NullableDatum row[] = {
		text_or_null(run->job),
		{CStringGetTextDatum(run->run_id)},
		{Int32GetDatum(run->pid)},
		{TimestampTzGetDatum(run->started_at)},
		text_or_null(progress_phase_name(run->phase)),
		text_or_null(waiting_for(run)),
		text_or_null(run->table),
		datum_if(run->tables > 0, Int32GetDatum(run->tables_done)),
		datum_if(run->tables > 0, Int32GetDatum(run->tables)),
		{Int64GetDatum(run->totals.rows_read)},
		{Int64GetDatum(run->totals.bytes)},
		{Int64GetDatum(pace.rows_per_second)},
		datum_if(pace.percent != UNKNOWN, Int32GetDatum(pace.percent)),
		datum_if(pace.seconds_left != UNKNOWN, Int64GetDatum(pace.seconds_left)),
		datum_if(run->caught_up_at != 0, TimestampTzGetDatum(run->caught_up_at)),
	};

	return_row(fcinfo, row, lengthof(row));
}

Datum
rivet_live_runs(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, progress_list())
	{
		if (may_watch(((Progress *) lfirst(cell))->owner))
			return_run(fcinfo, lfirst(cell));
	}
	return (Datum) 0;
}

/*
 * A run records its end before it leaves, so the history is read second.  A standby cannot see the
 * primary's workers.
 */
Datum
rivet_crash_of(PG_FUNCTION_ARGS)
{
	char *job = text_to_cstring(PG_GETARG_TEXT_PP(0));
	int64 number = PG_GETARG_INT64(1);
	const Progress *run = progress_of(job);
	Oid owner;

	if (RecoveryInProgress() || (run != NULL && run->number == number))
		PG_RETURN_NULL();
	if (!history_has_no_end(job, number, &owner) || !may_watch(owner))
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(HISTORY_CRASH_MESSAGE));
}

Datum
rivet_timetable(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, timetable_read())
	{
		const Appointment *next = lfirst(cell);
		NullableDatum row[] = {text_or_null(next->job), {TimestampTzGetDatum(next->due_at)}};

		if (may_watch(next->owner))
			return_row(fcinfo, row, lengthof(row));
	}
	return (Datum) 0;
}

Datum
rivet_slot_name(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(slot_name(text_to_cstring(PG_GETARG_TEXT_PP(0)))));
}
