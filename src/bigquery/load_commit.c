/*
 * load_commit.c
 *		Getting files into a table, exactly once and all at once.
 *
 * One job changes the table, and its id is in the intent.  That is the load itself, if one job can
 * add all rows.  Otherwise the files are loaded into a staging table and counted, and the job is
 * the swap.
 */
#include "postgres.h"

#include "base/attempt.h"
#include "base/text.h"
#include "bigquery/landing.h"
#include "bigquery/load_commit.h"
#include "bigquery/storage.h"
#include "bigquery/swap.h"
#include "net/retry.h"
#include "row/state.h"

#define INTENT_LITTER "litter"

static void
choose_route(Load *load, bool fits_one_job)
{
	bigquery_table_ensure(load->table);
	if (load->replaces || load->table->merge != NULL || !fits_one_job)
		load->staging = bigquery_staging_id();
	load->job = load->staging != NULL ? landing_new_swap(load->table)
									  : landing_new_job(load->table, "load");
}

/* An upload names its table at the start, so rows that may yet prove too wide are staged. */
Upload *
load_start_direct_upload(Load *load, bool has_all_rows)
{
	choose_route(load, has_all_rows ? partitions_split(load->partitions) == NIL
									: !partitions_may_pass_limit(load->partitions));
	load->direct_job = load->staging != NULL ? landing_new_job(load->table, "load") : load->job;
	load->direct = bigquery_job_start_upload(
		&load->direct_job,
		load_format_job(load->format, load->table,
						load->staging != NULL ? load->staging : load->table->id, NIL));
	return load->direct;
}

char *
load_prepare(Load *load)
{
	if (load->direct == NULL)
		choose_route(load, partitions_split(load->partitions) == NIL &&
							   list_length(load_format_group(load->format, load->uris)) == 1);

	return state_put(landing_intent(load->table, &load->job, load->rows, load->staging),
					 INTENT_LITTER, load->litter != NULL ? text_from_utf8(load->litter) : NULL);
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
		BigQueryJob job = landing_new_job(load->table, "load");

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
		landed = landing_count_staged_rows(load->table, load->staging);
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

static void
delete_litter(const BigQueryTable *table, const char *pattern)
{
	Storage *storage = storage_create(table->server);
	ListCell *cell;

	foreach(cell, storage_list(storage, text_to_utf8(pattern)))
		storage_delete(storage, lfirst(cell));
}

bool
load_commit(Load *load, BigQueryTable *table, const Sink *sink, const char *intent,
			ErrorData **failure)
{
	JobOutcome outcome = load != NULL ? submit(load) : landing_settle(table, sink, intent);
	int64 rows = load != NULL ? load->rows : landing_intended_rows(intent);
	const char *litter = state_get(intent, INTENT_LITTER);

	if (litter != NULL)
		landing_clean_up(delete_litter, table, litter);
	*failure = landing_conclude(table, sink, intent, rows, outcome);
	return *failure == NULL;
}
