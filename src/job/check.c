/*
 * check.c
 *		rivet_check(): a run that stops short of the first row, and of every write.
 *
 * Sources describe and sinks open just as in a run, so what would stop that is found here.  Each
 * step is tried by itself, and only a step that needs another's result waits for it to pass.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/attempt.h"
#include "base/finding.h"
#include "job/caller.h"
#include "job/capture.h"
#include "job/catalog.h"
#include "job/delivery.h"
#include "job/every.h"
#include "job/quota.h"
#include "job/report.h"
#include "job/runner.h"
#include "job/tables.h"
#include "job/transaction.h"
#include "net/retry.h"

/* For a silent service, and for a lock. */
#define PATIENCE_MS 5000

typedef struct Check
{
	Job *job;
	List *tables;
	bool source_answers;

	/* What is in hand, or NULL. */
	JobTable *table;
	const RowSchema *schema;
	Route *route;
} Check;

PG_FUNCTION_INFO_V1(rivet_check);
extern PGDLLEXPORT void rivet_check_main(Datum segment_handle);

static Check check;

/* The source is rehearsed for each sink, and what it finds is reported once. */
static MemoryContext table_context;
static List *source_findings;

static bool
is_repeated(const Finding *finding)
{
	MemoryContext caller = MemoryContextSwitchTo(table_context);
	int before = list_length(source_findings);

	source_findings = list_append_unique(source_findings, makeString(pstrdup(finding->detail)));
	MemoryContextSwitchTo(caller);
	return list_length(source_findings) == before;
}

static void
send_finding(const Finding *finding)
{
	const char *table = check.table != NULL ? check.table->name : NULL;
	const char *target = check.route != NULL ? check.route->sink->target : NULL;

	if (finding->server != NULL)
	{
		table = NULL;
		target = psprintf("server %s", quote_identifier(finding->server));
	}
	else if (table_context != NULL && target == NULL && is_repeated(finding))
		return;
	report_row(table, target, finding->check, finding->status, finding->detail, finding->remedy);
}

static void
define_job(void *unused)
{
	job_define(check.job);
}

static void
check_launcher(void *unused)
{
	every_check_can_run(check.job);
}

static void
reach_source(void *unused)
{
	Source *model = check.job->model;

	check.source_answers = model->ops->check_access == NULL || model->ops->check_access(model);
}

static void
list_tables(void *unused)
{
	List *gone;

	check.tables = tables_current(check.job, &gone);
	if (check.tables == NIL)
		runner_warn_no_tables(check.job);
}

static void
list_known_tables(void *unused)
{
	check.tables = tables_known(check.job);
}

static void
check_feed(void *unused)
{
	Feed *feed = capture_open(check.job);

	feed->ops->check(feed, capture_primary_bookmarks(check.tables));
}

static void
describe_source(void *unused)
{
	check.schema = runner_describe(check.table->source);
}

/* Only a service that misbehaves yields one. */
static void
refuse_row(ReadRequest *request, Row *row)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("the source gave a row where only a plan was asked for"));
}

static void
ignore_page(ReadRequest *request)
{
}

static void
rehearse_read(void *argument)
{
	const Route *route = argument;
	Source *source = check.table->source;
	ReadRequest request = {
		.schema = check.schema,
		.from = bookmark_load(route).bookmark,
		.appends = route_mode(route, check.schema->nkeys > 0) == MODE_APPEND,
		.row_context = CurrentMemoryContext,
		.emit = refuse_row,
		.end_page = ignore_page,
	};

	request.next = request.from;
	if (source->ops->rehearse != NULL)
		source->ops->rehearse(source, &request);
}

static void
check_source(void)
{
	bool is_readable = true;
	ListCell *cell;

	if (!check.source_answers || !finding_try("source", describe_source, NULL, NULL))
		return;
	foreach(cell, check.table->routes)
		is_readable &= finding_try("source", rehearse_read, lfirst(cell), NULL);
	if (is_readable)
		finding_ok("source", "It can be read, and has %d column%s.", check.schema->ncolumns,
				   check.schema->ncolumns == 1 ? "" : "s");
}

static void
reach_sink(void *answers)
{
	Sink *sink = check.route->sink;

	*(bool *) answers = sink->ops->check_access == NULL || sink->ops->check_access(sink);
}

static void
rehearse_sink(void *unused)
{
	Sink *sink = check.route->sink;

	sink->is_dry = true;
	delivery_open(check.route, check.schema);
	finding_ok("target", "It is written in mode \"%s\".", sink_mode_names[sink->mode]);
	sink->ops->explain(sink);
}

static void
check_route(void)
{
	bool answers = false;

	finding_try("target", reach_sink, &answers, NULL);
	if (answers && check.schema != NULL)
		finding_try("target", rehearse_sink, NULL, NULL);
	else
		finding_warn("target",
					 answers ? "Its columns were not checked, since the source's are not known."
							 : "It was not checked, since its server cannot be used.",
					 "Mend what is reported above, and check again.");
}

static void
check_table(void *unused)
{
	ListCell *cell;

	table_context = CurrentMemoryContext;
	transaction_begin();
	PushActiveSnapshot(GetTransactionSnapshot());
	check_source();
	foreach(cell, check.table->routes)
	{
		check.route = lfirst(cell);
		check_route();
	}
	PopActiveSnapshot();
	transaction_commit();
}

static void
check_tables(void)
{
	ListCell *cell;

	foreach(cell, check.tables)
	{
		ErrorData *error;

		check.table = lfirst(cell);
		error = check.table->error ? check.table->error : transaction_try(check_table, NULL);
		table_context = NULL;
		source_findings = NIL;
		check.schema = NULL;
		check.route = NULL;
		if (error != NULL)
			finding_fail("definition", error);
	}
}

static void
check_quota(void *unused)
{
	quota_check(check.job, check.tables);
}

static void
check_pause(const Job *job)
{
	if (catalog_query("SELECT job FROM rivet.pauses WHERE job = $1", job->name) != NIL)
		finding_warn("schedule", "The job is paused, so its runs are skipped.",
					 psprintf("SELECT rivet_resume(%s);", quote_literal_cstr(job->name)));
}

static void
check_whole_job(void)
{
	check_pause(check.job);
	if (check.job->every != 0)
		finding_try("settings", check_launcher, NULL, "The launcher can start the job.");
	finding_try("credentials", reach_source, NULL, NULL);
	if (!check.source_answers || !finding_try("source", list_tables, NULL, NULL))
		finding_try("source", list_known_tables, NULL, NULL);
	if (job_is_cdc(check.job) && check.source_answers)
		finding_try("settings", check_feed, NULL, NULL);
	finding_try("schedule", check_quota, NULL, NULL);
}

static void
check_job(Job *job, const char *unused)
{
	check.job = job;
	finding_listen(send_finding);
	transaction_pin_setting("rivet.max_retries", "0");
	transaction_pin_setting("rivet.network_timeout", psprintf("%d", Min(net_timeout, PATIENCE_MS)));
	transaction_pin_setting(
		"lock_timeout",
		psprintf("%d", LockTimeout > 0 ? Min(LockTimeout, PATIENCE_MS) : PATIENCE_MS));

	transaction_begin();
	finding_ok("settings", "A background worker has connected as the job's owner, %s.",
			   quote_identifier(GetUserNameFromId(job->owner, false)));
	if (finding_try("definition", define_job, NULL, NULL))
		check_whole_job();
	transaction_commit();
	check_tables();
}

void
rivet_check_main(Datum segment_handle)
{
	report_serve(segment_handle, "check", check_job);
}

static void
check_login(void *job)
{
	caller_check_owner_can_connect(job);
}

/* Without a worker there is nothing else to find. */
static Datum
return_only(FunctionCallInfo fcinfo, Finding finding)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	const char *values[] = {NULL, NULL, "settings", finding.status, finding.detail, finding.remedy};

	InitMaterializedSRF(fcinfo, 0);
	tuplestore_puttuple(
		result->setResult,
		BuildTupleFromCStrings(TupleDescGetAttInMetadata(result->setDesc), (char **) values));
	return (Datum) 0;
}

Datum
rivet_check(PG_FUNCTION_ARGS)
{
	ErrorData *error =
		PG_ARGISNULL(0)
			? NULL
			: attempt_call(check_login, job_require(text_to_cstring(PG_GETARG_TEXT_PP(0))));

	if (error != NULL)
		return return_only(fcinfo, finding_of_error("settings", error));
	return report_call(fcinfo, "rivet_check_main", NULL);
}
