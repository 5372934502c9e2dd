/*
 * outcome.h
 *		How a run ended, as rivet_run() and rivet_wait() return it.
 */
#ifndef RIVET_OUTCOME_H
#define RIVET_OUTCOME_H

#include "fmgr.h"

#include "job/job.h"

extern Datum outcome_succeeded(FunctionCallInfo fcinfo, const char *run_id, const RunTotals *totals,
							   int64 duration);

/* `run_id` may be NULL. */
extern Datum outcome_skipped(FunctionCallInfo fcinfo, const char *run_id);

/*
 * Waits for the job's latest run, or its latest with `run_id`, and returns its outcome or raises
 * its error.  `deadline` may be DT_NOEND.  The run goes on whatever happens to the caller.
 */
extern Datum outcome_await(FunctionCallInfo fcinfo, const Job *job, const char *run_id,
						   TimestampTz deadline);

#endif
