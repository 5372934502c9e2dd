/*
 * landing.c
 *		The one job that changes a table, a load or a swap: its intent, and what follows it.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/hashfn.h"
#include "miscadmin.h"

#include "base/attempt.h"
#include "bigquery/landing.h"
#include "bigquery/swap.h"
#include "row/state.h"

#define INTENT_JOB "job"
#define INTENT_LOCATION "location"
#define INTENT_TABLE "table"
#define INTENT_ROWS "rows"
#define INTENT_STAGING "staging"

BigQueryJob
landing_new_job(const BigQueryTable *table, const char *op)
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

BigQueryJob
landing_new_swap(const BigQueryTable *table)
{
	return landing_new_job(table, table->merge != NULL ? "merge" : "swap");
}

char *
landing_intent(const BigQueryTable *table, const BigQueryJob *job, int64 rows, const char *staging)
{
	char *intent = state_put(NULL, INTENT_JOB, job->id);

	intent = state_put(intent, INTENT_LOCATION, job->location);
	intent = state_put(intent, INTENT_TABLE, table->id);
	intent = state_put(intent, INTENT_ROWS, psprintf(INT64_FORMAT, rows));
	return state_put(intent, INTENT_STAGING, staging);
}

int64
landing_intended_rows(const char *intent)
{
	return strtoi64(state_get(intent, INTENT_ROWS), NULL, 10);
}

int64
landing_count_staged_rows(const BigQueryTable *table, const char *staging)
{
	BigQueryJob job = landing_new_job(table, "count");
	List *rows = bigquery_job_query(
		&job, psprintf("SELECT COUNT(*) FROM %s", bigquery_table_sql(table, staging)));
	const char *count = rows != NIL && linitial(rows) != NIL ? linitial(linitial(rows)) : NULL;

	return count != NULL ? strtoi64(count, NULL, 10) : -1;
}

JobOutcome
landing_settle(BigQueryTable *table, const Sink *sink, const char *intent)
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

typedef struct CleanUp
{
	CleanUpStep step;
	const BigQueryTable *table;
	const char *name;
} CleanUp;

static void
take_step(void *argument)
{
	const CleanUp *clean_up = argument;

	clean_up->step(clean_up->table, clean_up->name);
}

void
landing_clean_up(CleanUpStep step, const BigQueryTable *table, const char *name)
{
	ErrorData *error = attempt_call(take_step, &(CleanUp){step, table, name});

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

ErrorData *
landing_conclude(const BigQueryTable *table, const Sink *sink, const char *intent, int64 rows,
				 JobOutcome outcome)
{
	const char *staging = state_get(intent, INTENT_STAGING);

	if (staging != NULL)
		landing_clean_up(bigquery_staging_drop, table, staging);
	if (outcome.failure != NULL)
		return outcome.failure;
	return count_landed_rows(sink, rows, staging != NULL ? -1 : outcome.rows);
}

char *
landing_litter_prefix(const Sink *sink)
{
	char *route = psprintf("%u/%s/%s", MyDatabaseId, sink->target, sink->job);
	uint64 hash = hash_bytes_extended((unsigned char *) route, (int) strlen(route), 0);

	return psprintf("rivet_%016llx%016llx_", (unsigned long long) GetSystemIdentifier(),
					(unsigned long long) hash);
}
