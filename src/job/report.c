/*
 * report.c
 *		A read-only task that a worker does as a job's owner, and whose rows an SQL function
 *returns.
 */
#include "postgres.h"

#include "funcapi.h"
#include "libpq/pqformat.h"
#include "libpq/pqmq.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "job/caller.h"
#include "job/report.h"
#include "job/transaction.h"

void
report_send(const char **values, int nvalues)
{
	StringInfoData message;

	pq_beginmessage(&message, WORKER_ROW_MESSAGE);
	for (int i = 0; i < nvalues; i++)
	{
		pq_sendbyte(&message, values[i] != NULL);
		if (values[i] != NULL)
			appendBinaryStringInfo(&message, values[i], (int) strlen(values[i]) + 1);
	}
	pq_endmessage(&message);
}

static void
store_row(StringInfo message, void *argument)
{
	ReturnSetInfo *result = argument;
	char **values = palloc0(sizeof(char *) * result->setDesc->natts);

	for (int i = 0; i < result->setDesc->natts; i++)
	{
		if (pq_getmsgbyte(message))
			values[i] = unconstify(char *, pq_getmsgrawstring(message));
	}
	pq_getmsgend(message);
	tuplestore_puttuple(result->setResult,
						BuildTupleFromCStrings(TupleDescGetAttInMetadata(result->setDesc), values));
}

Datum
report_call(FunctionCallInfo fcinfo, const char *entry, const char *argument)
{
	ReportRequest request = {0};

	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"name\" must not be null"), errhint("Give it a value."));
	if (argument != NULL && strlen(argument) >= sizeof(request.argument))
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG), errmsg("an argument is too long"),
				errhint("Use at most %zu bytes.", sizeof(request.argument) - 1));

	strlcpy(request.entry, entry, sizeof(request.entry));
	request.has_argument = argument != NULL;
	if (request.has_argument)
		strlcpy(request.argument, argument, sizeof(request.argument));
	InitMaterializedSRF(fcinfo, 0);
	caller_run_report(job_require(text_to_cstring(PG_GETARG_TEXT_PP(0))), &request, store_row,
					  fcinfo->resultinfo);
	return (Datum) 0;
}

/* Deleting the task's memory releases what sources and sinks hold. */
static void
release_task(int code, Datum context)
{
	MemoryContextSwitchTo(TopMemoryContext);
	transaction_abort();
	MemoryContextDelete((MemoryContext) DatumGetPointer(context));
}

void
report_serve(Datum segment_handle, const char *name, ReportTask task)
{
	dsm_segment *segment = worker_attach(segment_handle);
	WorkerShared *shared = dsm_segment_address(segment);
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "rivet report", ALLOCSET_DEFAULT_SIZES);
	Job *job;

	pq_redirect_to_shm_mq(segment, worker_speak(segment));
	BackgroundWorkerInitializeConnectionByOid(shared->database, shared->owner, 0);
	before_shmem_exit(release_task, PointerGetDatum(context));
	MemoryContextSwitchTo(context);
	worker_pin_settings();
	transaction_pin_setting("default_transaction_read_only", "on");

	transaction_begin();
	pgstat_report_activity(STATE_RUNNING,
						   psprintf("rivet %s of job %s", name, quote_literal_cstr(shared->job)));
	job = job_require(shared->job);
	transaction_pin_setting("search_path", job->search_path);
	transaction_commit();

	task(job, shared->report.has_argument ? shared->report.argument : NULL);
	shared->succeeded = true;
	proc_exit(0);
}
