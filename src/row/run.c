/*
 * run.c
 *		The run that this process serves, and what it has done so far.
 */
#include "postgres.h"

#include "nodes/value.h"
#include "utils/memutils.h"

#include "row/run.h"

CurrentRun current_run;

static RunTotals private_totals;
RunTotals *run_totals_place = &private_totals;

void
run_move_totals(RunTotals *place)
{
	*place = run_totals;
	run_totals_place = place;
}

/* A failed run's record is written after its own memory has gone. */
void
run_note_remote_job(const char *id)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	current_run.remote_jobs = list_append_unique(current_run.remote_jobs, makeString(pstrdup(id)));
	MemoryContextSwitchTo(caller);
}

void
run_pace_steps(int seconds)
{
	current_run.min_step_ms = Max(current_run.min_step_ms, seconds * INT64CONST(1000));
}

void
run_pace(int seconds)
{
	run_pace_steps(seconds);
	current_run.min_cycle_ms = Max(current_run.min_cycle_ms, seconds * INT64CONST(1000));
}

void
run_pace_shared(int seconds)
{
	current_run.min_cycle_ms += seconds * INT64CONST(1000);
}
