/*
 * job.c
 *		Submitting BigQuery's jobs, and learning how they ended.
 *
 * A 404 from jobs.get never proves that a job will not run: the lookup lags, and a request may
 * still be on its way.  Only another job under the same id proves it, and VOID_STATEMENT is that.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "base/text.h"
#include "bigquery/job.h"
#include "net/loop.h"
#include "net/remote.h"
#include "row/run.h"

#define VOID_STATEMENT "SELECT 'rivet gave up this job id'"

#define MAX_LABEL 63
#define MAX_DETAILS 3

/* In milliseconds.  BigQuery itself ends a job after six hours in the queue and six of work. */
#define FIRST_POLL 20
#define LONGEST_POLL 5000
#define LONGEST_JOB (INT64CONST(13) * 60 * 60 * 1000)

/* Where a reason means something else for a job than for a request. */
static const BigQueryReason job_reasons[] = {
	{"jobBackendError", true, ERRCODE_CONNECTION_FAILURE, "Run the job again later."},
	{"jobInternalError", true, ERRCODE_CONNECTION_FAILURE, "Run the job again later."},
	{"jobRateLimitExceeded", true, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
	 "Run the job again later."},
	{"quotaExceeded", false, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
	 "BigQuery's daily quota is 1,500 load jobs for a table, or 30,000 partition changes if it is "
	 "partitioned.  Run the job less often, or stream its rows with another \"method\"."},
	{"accessDenied", false, ERRCODE_INSUFFICIENT_PRIVILEGE,
	 "The account in the user mapping needs roles/bigquery.jobUser on the project, "
	 "roles/bigquery.dataEditor on the dataset, and the right to read any bucket that it loads "
	 "from."},
	{"invalid", false, ERRCODE_DATA_EXCEPTION,
	 "Compare the table's columns and partitioning with the source's."},
	{"resourcesExceeded", false, ERRCODE_INSUFFICIENT_RESOURCES,
	 "If the job touches too many partitions, lower \"max_partitions_per_job\"."},
	{"stopped", false, ERRCODE_QUERY_CANCELED, "It was cancelled in BigQuery.  Run the job again."},
};

char *
bigquery_job_new_id(void)
{
	uint64 random[2];

	if (!pg_strong_random(random, sizeof(random)))
		ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not generate a random id"));
	return psprintf("rivet_%016llx%016llx", (unsigned long long) random[0],
					(unsigned long long) random[1]);
}

static char *
label_value(const char *text)
{
	char *label = palloc0(MAX_LABEL + 1);
	int length = 0;

	for (; *text != '\0' && length < MAX_LABEL; text += pg_mblen(text))
	{
		char c = (char) pg_ascii_tolower(*text);

		if ((c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-')
			c = '_';
		label[length++] = c;
	}
	return length > 0 ? label : "unnamed";
}

json_t *
bigquery_job_labels(const char *job_name, const char *op, const char *table_id)
{
	return net_json_own(json_pack("{s:s, s:s, s:s, s:s, s:s*}", "managed_by", "rivet", "rivet_job",
								  label_value(job_name), "rivet_op", label_value(op), "rivet_table",
								  label_value(table_id), "rivet_run",
								  current_run.id != NULL ? label_value(current_run.id) : NULL));
}

json_t *
bigquery_job_statement(const char *sql)
{
	return net_json_own(json_pack("{s:{s:s, s:b}}", "query", "query", sql, "useLegacySql", false));
}

static BigQueryReason
find_reason(const char *name, int status)
{
	for (size_t i = 0; i < lengthof(job_reasons); i++)
	{
		if (strcmp(job_reasons[i].name, name) == 0)
			return job_reasons[i];
	}
	return bigquery_reason(name, status);
}

static JobOutcome
failed(BigQueryReason reason, char *message, char *detail)
{
	ErrorData *failure = palloc0(sizeof(ErrorData));

	failure->elevel = ERROR;
	failure->sqlerrcode = reason.sqlstate;
	failure->message = message;
	failure->detail = detail;
	failure->hint = reason.hint != NULL ? pstrdup(reason.hint) : NULL;
	return (JobOutcome){.failure = failure, .transient = reason.transient, .rows = -1};
}

static JobOutcome
refused(const HttpReply *reply, const char *target)
{
	return failed(find_reason(bigquery_reply_reason(reply), reply->status),
				  psprintf("could not start a BigQuery job for \"%s\"", target),
				  bigquery_reply_detail("BigQuery", reply));
}

void
bigquery_job_raise_refusal(const HttpReply *reply, const char *target)
{
	ThrowErrorData(refused(reply, target).failure);
}

/* errorResult often only points to the list of errors, which has the cause. */
static JobOutcome
ended_in_error(const BigQueryJob *job, const json_t *status)
{
	const json_t *result = json_object_get(status, "errorResult");
	const json_t *errors = json_object_get(status, "errors");
	const char *reason = remote_cstring(net_json_string(result, "reason"));
	const char *summary = net_json_string(result, "message");
	char *detail = psprintf("Job %s ended with %s: %s", job->id, reason, remote_cstring(summary));

	for (size_t i = 0; i < Min(json_array_size(errors), MAX_DETAILS); i++)
	{
		const char *message = net_json_string(json_array_get(errors, i), "message");

		if (message != NULL && !text_equal(message, summary))
			detail = psprintf("%s\n%s", detail, remote_cstring(message));
	}
	return failed(find_reason(reason, 400), psprintf("BigQuery job for \"%s\" failed", job->target),
				  detail);
}

static int64
row_count(const json_t *statistics)
{
	const json_t *query = json_object_get(statistics, "query");
	const char *counts[] = {
		net_json_string(json_object_get(statistics, "load"), "outputRows"),
		net_json_string(json_object_get(statistics, "copy"), "copiedRows"),
		net_json_string(json_object_get(query, "loadQueryStatistics"), "outputRows"),
		net_json_string(query, "numDmlAffectedRows"),
	};

	for (size_t i = 0; i < lengthof(counts); i++)
	{
		if (counts[i] != NULL)
			return strtoi64(counts[i], NULL, 10);
	}
	return -1;
}

static HttpReply *
get(const BigQueryJob *job, const char *collection, const char *page_token)
{
	HttpRequest request =
		bigquery_request(job->client, "GET", psprintf("/%s/%s", collection, job->id));

	if (job->location != NULL)
		request.path =
			psprintf("%s&location=%s", request.path, endpoint_escape(text_to_utf8(job->location)));
	if (page_token != NULL)
		request.path = psprintf("%s&pageToken=%s", request.path, endpoint_escape(page_token));
	return http_perform(&request);
}

/* For a job that is known to exist. */
static const json_t *
look_up(const BigQueryJob *job)
{
	Retry retry = {0};
	HttpReply *reply;

	do
		reply = get(job, "jobs", NULL);
	while (reply->status == 404 && retry_sleep(&retry, 0));

	if (!bigquery_succeeded(reply))
		ereport(
			ERROR, errcode(bigquery_reason(bigquery_reply_reason(reply), reply->status).sqlstate),
			errmsg("could not learn how BigQuery job %s for \"%s\" ended", job->id, job->target),
			errdetail_internal("%s", bigquery_reply_detail("BigQuery", reply)),
			errhint("The next run asks again before it sends any row."));
	return net_json_reply("BigQuery", reply);
}

static bool
is_void(const json_t *resource)
{
	const json_t *query = json_object_get(json_object_get(resource, "configuration"), "query");

	return text_equal(net_json_string(query, "query"), VOID_STATEMENT);
}

static bool
is_done(const json_t *resource)
{
	return text_equal(net_json_string(json_object_get(resource, "status"), "state"), "DONE");
}

/* Returns the resource of the ended job, which belongs to `context`. */
static const json_t *
poll_until_done(const BigQueryJob *job, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	int64 deadline = loop_now() + LONGEST_JOB;
	const json_t *resource;

	for (int64 pause = FIRST_POLL; !is_done(resource = look_up(job));
		 pause = Min(pause + pause / 2, LONGEST_POLL))
	{
		if (loop_now() > deadline)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("BigQuery job %s for \"%s\" does not end", job->id, job->target),
					errhint("Cancel it in BigQuery, and run the job again."));
		MemoryContextReset(context);
		loop_sleep(pause);
	}
	MemoryContextSwitchTo(caller);
	return resource;
}

/* `resource` is the job as last seen.  `if_void` is the outcome should its id have been given up.
 */
static JobOutcome
await(const BigQueryJob *job, const json_t *resource, JobOutcome if_void)
{
	const json_t *status;

	if (is_void(resource))
		return if_void;
	run_note_remote_job(job->id);
	if (!is_done(resource))
		resource = poll_until_done(
			job, AllocSetContextCreate(CurrentMemoryContext, "rivet poll", ALLOCSET_SMALL_SIZES));

	status = json_object_get(resource, "status");
	if (json_is_object(json_object_get(status, "errorResult")))
		return ended_in_error(job, status);
	return (JobOutcome){.rows = row_count(json_object_get(resource, "statistics"))};
}

static JobOutcome
never_ran(const BigQueryJob *job)
{
	return failed((BigQueryReason){"", true, ERRCODE_CONNECTION_FAILURE, "Run the job again."},
				  psprintf("BigQuery job for \"%s\" was never started", job->target),
				  psprintf("Its id, %s, has been given up.", job->id));
}

static json_t *
job_resource(const BigQueryJob *job, const json_t *configuration)
{
	json_t *labelled = net_json_own(json_deep_copy(configuration));

	json_object_set(labelled, "labels", job->labels);
	return net_json_own(json_pack("{s:{s:s, s:s, s:s*}, s:O}", "jobReference", "projectId",
								  job->client->project, "jobId", job->id, "location",
								  job->location != NULL ? text_to_utf8(job->location) : NULL,
								  "configuration", labelled));
}

/* The job that has the id after a submission, or NULL if the reply does not tell. */
static const json_t *
submitted(const BigQueryJob *job, const HttpReply *reply)
{
	if (bigquery_succeeded(reply))
		return net_json_reply("BigQuery", reply);
	return reply->status == 409 ? look_up(job) : NULL;
}

static JobOutcome
settle(const BigQueryJob *job, JobOutcome if_void)
{
	HttpReply *reply = get(job, "jobs", NULL);
	const json_t *resource;

	if (!bigquery_succeeded(reply))
		reply = bigquery_call(job->client, "POST", "/jobs",
							  job_resource(job, bigquery_job_statement(VOID_STATEMENT)));
	resource = submitted(job, reply);
	if (resource == NULL)
		bigquery_job_raise_refusal(reply, job->target);
	return await(job, resource, if_void);
}

JobOutcome
bigquery_job_settle(const BigQueryJob *job)
{
	return settle(job, never_ran(job));
}

/* `repeated`: an earlier request may have started the job, whatever this reply says. */
static JobOutcome
follow_submission(const BigQueryJob *job, const HttpReply *reply, bool repeated)
{
	const json_t *resource = submitted(job, reply);

	if (resource != NULL)
		return await(job, resource, never_ran(job));
	if (job->is_new && !repeated && !bigquery_is_transient(reply))
		return refused(reply, job->target);
	return settle(job, refused(reply, job->target));
}

JobOutcome
bigquery_job_run(const BigQueryJob *job, const json_t *configuration)
{
	HttpReply *reply =
		bigquery_call(job->client, "POST", "/jobs", job_resource(job, configuration));

	return follow_submission(job, reply, reply->tries > 1);
}

Upload *
bigquery_job_start_upload(const BigQueryJob *job, const json_t *configuration)
{
	UploadTarget target = {
		.opening = bigquery_request(job->client, "POST", "/jobs"),
		.name = job->target,
		.raise = bigquery_job_raise_refusal,
	};

	target.opening.path = psprintf("/upload%s&uploadType=resumable", target.opening.path);
	target.opening.body = net_json_dump(job_resource(job, configuration));
	target.opening.body_size = strlen(target.opening.body);
	return upload_start(&target);
}

JobOutcome
bigquery_job_finish_upload(const BigQueryJob *job, Upload *upload)
{
	UploadResult result = upload_finish(upload);

	if (result.lost)
		return settle(job,
					  (JobOutcome){upload_loss("BigQuery", job->target, result.reply), true, -1});
	return follow_submission(job, result.reply, result.repeated);
}

static List *
append_rows(List *rows, const json_t *page)
{
	for (size_t i = 0; i < json_array_size(page); i++)
	{
		const json_t *fields = json_object_get(json_array_get(page, i), "f");
		List *row = NIL;

		for (size_t j = 0; j < json_array_size(fields); j++)
			row = lappend(row, unconstify(char *, net_json_string(json_array_get(fields, j), "v")));
		rows = lappend(rows, row);
	}
	return rows;
}

/* A reply that is not complete has no rows and no next page, just as an empty result. */
static const json_t *
result_page(const BigQueryJob *job, const char *page_token)
{
	Retry retry = {0};

	do
	{
		HttpReply *reply = get(job, "queries", page_token);
		const json_t *page;

		if (!bigquery_succeeded(reply))
			bigquery_raise(reply, "read the result of a query on", job->target,
						   "bigquery.tables.getData");
		page = net_json_reply("BigQuery", reply);
		if (!json_is_false(json_object_get(page, "jobComplete")))
			return page;
	} while (retry_sleep(&retry, 0));

	ereport(
		ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
		errmsg("could not read the result of a query on \"%s\"", job->target),
		errdetail("Job %s has ended, but BigQuery says that its result is not complete.", job->id),
		errhint("Try again later."));
}

List *
bigquery_job_query(const BigQueryJob *job, const char *sql)
{
	BigQueryJob query = *job;
	Retry retry = {0};
	JobOutcome outcome;
	const char *page_token = NULL;
	List *rows = NIL;

	query.is_new = true;
	do
	{
		query.id = bigquery_job_new_id();
		outcome = bigquery_job_run(&query, bigquery_job_statement(sql));
	} while (outcome.transient && retry_sleep(&retry, 0));
	if (outcome.failure != NULL)
		ThrowErrorData(outcome.failure);

	do
	{
		const json_t *page = result_page(&query, page_token);

		rows = append_rows(rows, json_object_get(page, "rows"));
		page_token = net_json_string(page, "pageToken");
	} while (page_token != NULL && *page_token != '\0');
	return rows;
}
