/*
 * report.h
 *		A read-only task that a worker does as a job's owner, and whose rows an SQL function
 *returns.
 *
 * The worker leaves no history and does not take the job's lock, so the job may be running.
 */
#ifndef RIVET_REPORT_H
#define RIVET_REPORT_H

#include "fmgr.h"

#include "base/compat.h"
#include "job/job.h"

/*
 * The body of a set-returning function whose first argument names a job.  The worker starts in the
 * exported function `entry`, which only calls report_serve().  `argument` may be NULL.
 */
extern Datum report_call(FunctionCallInfo fcinfo, const char *entry, const char *argument);

/*
 * Called outside a transaction, under the job's search path and before job_define().  Each
 * transaction that it begins is read-only.  Its notices and its error reach the caller.
 */
typedef void (*ReportTask)(Job *job, const char *argument);

pg_noreturn extern void report_serve(Datum segment_handle, const char *name, ReportTask task);

/* For the task: one text or NULL for each column, in the form that the column's type reads. */
#define report_row(...)                                                                            \
	report_send((const char *[]){__VA_ARGS__}, lengthof(((const char *[]){__VA_ARGS__})))

extern void report_send(const char **values, int nvalues);

#endif
