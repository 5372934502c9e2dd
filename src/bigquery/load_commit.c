/*
 * load_commit.c
 *		Getting files into a table, exactly once and all at once.
 *
 * One job changes the table, and its id is in the intent.  That is the load itself, if one job can
 * add all rows.  Otherwise the files are loaded into a staging table and counted, and the job is
 * the swap.
 *
 * Only the process that prepared an intent submits its job, and only once the intent is stored.  A
 * later process awaits that job or, if there is none, uses its id up.  Either then cleans up.
 */
#include "postgres.h"

#include "base/attempt.h"
#include "base/text.h"
#include "bigquery/load_commit.h"
#include "bigquery/storage.h"
#include "bigquery/swap.h"
#include "net/retry.h"
#include "row/state.h"

#define INTENT_JOB "job"
#define INTENT_LOCATION "location"
#define INTENT_TABLE "table"
#define INTENT_ROWS "rows"
#define INTENT_STAGING "staging"
#define INTENT_LITTER "litter"

static BigQueryJob
new_job(const BigQueryTable *table, const char *op)
{
	return (BigQueryJob){
		.client = table->client,
		.id = bigquery_job_new_id(),
		.location = bigquery_table_location(table),
		.target = table->name,
		.labels = bigquery_job_labels(table->sink->job, op, table->id),
		.is_new = true,
	};
}

static void
choose_route(Load *load, bool fits_one_job)
{
	bigquery_table_ensure(load->table);
	if (load->replaces || !fits_one_job)
		load->staging = bigquery_staging_id();
	load->job = new_job(load->table, load->staging != NULL ? "swap" : "load");
}

/* An upload names its table at the start, so rows that may yet prove too wide are staged. */
Upload *
load_start_direct_upload(Load *load, bool has_all_rows)
{
	choose_route(load, has_all_rows ? partitions_split(load->partitions) == NIL
									: load->partitions == NULL);
	load->direct_job = load->staging != NULL ? new_job(load->table, "load") : load->job;
	load->direct = bigquery_job_start_upload(
		&load->direct_job,
		load_format_job(load->format, load->table,
						load->staging != NULL ? load->staging : load->table->id, NIL));
	return load->direct;
}

char *
load_prepare(Load *load)
{
	char *intent;

	if (load->direct == NULL)
		choose_route(load, partitions_split(load->partitions) == NIL &&
							   list_length(load_format_group(load->format, load->uris)) == 1);

	intent = state_put(NULL, INTENT_JOB, load->job.id);
	intent = state_put(intent, INTENT_LOCATION, load->job.location);
	intent = state_put(intent, INTENT_TABLE, load->table->id);
	intent = state_put(intent, INTENT_ROWS, psprintf(INT64_FORMAT, load->rows));
	intent = state_put(intent, INTENT_STAGING, load->staging);
	return state_put(intent, INTENT_LITTER,
					 load->litter != NULL ? text_from_utf8(load->litter) : NULL);
}

/* Files in a bucket are still there after a job that failed by chance. */
static JobOutcome
stage_group(const Load *load, List *uris)
{
	json_t *configuration = load_format_job(load->format, load->table, load->staging, uris);
	Retry retry = {0};
	JobOutcome outcome;

	do
	{
		BigQueryJob job = new_job(load->table, "load");

		outcome = bigquery_job_run(&job, configuration);
	} while (outcome.failure != NULL && outcome.transient && retry_sleep(&retry, 0));
	return outcome;
}

/* The sum, which stays -1 once a job has not told its count. */
static int64
add_staged_rows(int64 sum, JobOutcome outcome)
{
	if (outcome.failure != NULL)
		ThrowErrorData(outcome.failure);
	return sum < 0 || outcome.rows < 0 ? -1 : sum + outcome.rows;
}

static int64
count_staged_rows(const Load *load)
{
	BigQueryJob job = new_job(load->table, "count");
	List *rows = bigquery_job_query(
		&job, psprintf("SELECT COUNT(*) FROM %s", bigquery_table_sql(load->table, load->staging)));
	const char *count = rows != NIL && linitial(rows) != NIL ? linitial(linitial(rows)) : NULL;

	return count != NULL ? strtoi64(count, NULL, 10) : -1;
}

static void
fill_staging_table(Load *load)
{
	int64 landed = 0;
	ListCell *cell;

	bigquery_staging_create(load->table, load->staging);
	if (load->direct != NULL)
		landed = add_staged_rows(0, bigquery_job_finish_upload(&load->direct_job, load->direct));
	foreach(cell, load_format_group(load->format, load->uris))
		landed = add_staged_rows(landed, stage_group(load, lfirst(cell)));

	if (landed < 0)
		landed = count_staged_rows(load);
	if (load->rows >= 0)
		bigquery_swap_check_count(load->table, load->rows, landed);
	load->rows = landed;
}

typedef struct Submission
{
	Load *load;
	json_t
		*configuration; /* of the job that changes the table; NULL if that is the direct upload */
} Submission;

/* All that comes before the job that changes the table. */
static void
get_ready(void *argument)
{
	Submission *submission = argument;
	Load *load = submission->load;

	if (load->staging != NULL)
		submission->configuration =
			bigquery_swap_job(load->table, load->staging, load->replaces, load->partitions);
	else if (load->direct == NULL)
		submission->configuration =
			load_format_job(load->format, load->table, load->table->id, load->uris);

	if (load->last_file != NULL)
		storage_finish_upload(load->last_file);
	if (load->staging != NULL)
		fill_staging_table(load);
}

static JobOutcome
submit(Load *load)
{
	Submission submission = {load};
	ErrorData *failure = attempt_call(get_ready, &submission);

	if (failure != NULL)
		return (JobOutcome){.failure = failure};
	return submission.configuration != NULL ? bigquery_job_run(&load->job, submission.configuration)
											: bigquery_job_finish_upload(&load->job, load->direct);
}

static JobOutcome
settle(BigQueryTable *table, const Sink *sink, const char *intent)
{
	BigQueryJob job = {
		.id = state_get(intent, INTENT_JOB),
		.location = state_get(intent, INTENT_LOCATION),
		.target = sink->target,
		.labels = bigquery_job_labels(sink->job, "settle", state_get(intent, INTENT_TABLE)),
	};

	bigquery_table_connect(table);
	job.client = table->client;
	return bigquery_job_settle(&job);
}

typedef struct Leftovers
{
	const BigQueryTable *table;
	const char *intent;
} Leftovers;

static void
drop_staging_table(void *argument)
{
	const Leftovers *leftovers = argument;
	const char *staging = state_get(leftovers->intent, INTENT_STAGING);

	if (staging != NULL)
		bigquery_staging_drop(leftovers->table, staging);
}

static void
delete_litter(void *argument)
{
	const Leftovers *leftovers = argument;
	const char *pattern = state_get(leftovers->intent, INTENT_LITTER);
	Storage *storage;
	ListCell *cell;

	if (pattern == NULL)
		return;
	storage = storage_create(leftovers->table->server);
	foreach(cell, storage_list(storage, text_to_utf8(pattern)))
		storage_delete(storage, lfirst(cell));
}

/* The outcome is known, so nothing here may stand in the way of recording it. */
static void
clean_up(void (*step)(void *), const BigQueryTable *table, const char *intent)
{
	ErrorData *error = attempt_call(step, &(Leftovers){table, intent});

	if (error != NULL)
	{
		error->elevel = WARNING;
		ThrowErrorData(error);
	}
}

/*
 * A load straight into the table is counted only when its rows are there to stay.  Should some be
 * missing, repeating the others is the lesser harm.
 */
static ErrorData *
count_landed_rows(const Sink *sink, int64 sent, int64 reported)
{
	run_totals.rows_landed += Max(reported >= 0 ? reported : sent, 0);
	if (sent < 0 || reported < 0 || reported == sent)
		return NULL;
	return bigquery_count_failure(sink->target, sent, reported,
								  "Those stay in the table, and all will be sent again.");
}

bool
load_commit(Load *load, BigQueryTable *table, const Sink *sink, const char *intent,
			ErrorData **failure)
{
	JobOutcome outcome = load != NULL ? submit(load) : settle(table, sink, intent);
	int64 rows = load != NULL ? load->rows : strtoi64(state_get(intent, INTENT_ROWS), NULL, 10);
	bool was_staged = state_get(intent, INTENT_STAGING) != NULL;

	clean_up(drop_staging_table, table, intent);
	clean_up(delete_litter, table, intent);
	*failure = outcome.failure;
	if (*failure == NULL)
		*failure = count_landed_rows(sink, rows, was_staged ? -1 : outcome.rows);
	return *failure == NULL;
}
