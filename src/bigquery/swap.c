/*
 * swap.c
 *		Moving a staging table's rows into their target, all at once.
 *
 * A query does it.  A copy job would be free, but it drops row access policies, imposes the staging
 * table's schema, and can miss rows that were streamed lately.
 */
#include "postgres.h"

#include "base/text.h"
#include "bigquery/job.h"
#include "bigquery/merge.h"
#include "bigquery/swap.h"
#include "row/state.h"

/* By its creation time, so that a table which someone else has put in its place does not pass. */
#define MEMO_CREATED "created"

#define CREATOR_LABEL "rivet_job"
#define MAX_STATEMENT_BYTES 1000000

static json_t *
creator_labels(const BigQueryTable *table, const Sink *sink)
{
	json_t *labels = bigquery_job_labels(sink->job, "create", table->id);

	return net_json_own(json_pack("{s:O, s:O}", "managed_by", json_object_get(labels, "managed_by"),
								  CREATOR_LABEL, json_object_get(labels, CREATOR_LABEL)));
}

/*
 * A first run can fail after it has created the table and before its memo is stored.  The table is
 * then still empty, and its label tells whose it is.  A cdc job adopts any empty table, since it
 * could not work with one that it may fill only once.
 */
static bool
is_own_table(const BigQueryTable *table, const Sink *sink)
{
	const char *created = state_get(sink->memo, MEMO_CREATED);
	const json_t *labels = json_object_get(table->resource, "labels");

	if (table->is_new || (created != NULL && text_equal(created, table->creation_time)))
		return true;
	return !table->has_rows &&
		   (sink->has_deletes ||
			json_equal(json_object_get(labels, CREATOR_LABEL),
					   json_object_get(creator_labels(table, sink), CREATOR_LABEL)));
}

static bool
may_own_rows(const Sink *sink)
{
	return sink->mode == MODE_REPLACE || sink->mode == MODE_UPSERT;
}

void
bigquery_swap_check_target(BigQueryTable *table, const Sink *sink)
{
	if (!may_own_rows(sink) || sink->part != NULL)
		return;
	if (table->is_new)
		json_object_set(table->resource, "labels", creator_labels(table, sink));
	if (is_own_table(table, sink) ||
		(sink->mode == MODE_UPSERT && (!sink->has_deletes || sink->resuming)))
		return;
	if (table->has_rows)
		sink_check_may_empty(sink);
	else
		sink_warn_fills_once(sink);
}

void
bigquery_swap_remember_target(const BigQueryTable *table, Sink *sink)
{
	if (may_own_rows(sink) && is_own_table(table, sink))
		sink->memo = state_put(sink->memo, MEMO_CREATED, table->creation_time);
}

ErrorData *
bigquery_count_failure(const char *target, int64 sent, int64 landed, const char *detail)
{
	ErrorData *failure = palloc0(sizeof(ErrorData));

	failure->elevel = ERROR;
	failure->sqlerrcode = ERRCODE_DATA_EXCEPTION;
	failure->message = psprintf("BigQuery took %lld of the %lld rows that were sent for \"%s\"",
								(long long) landed, (long long) sent, target);
	failure->detail = pstrdup(detail);
	failure->hint = pstrdup("Run the job again.");
	return failure;
}

void
bigquery_swap_check_count(const BigQueryTable *table, int64 sent, int64 landed)
{
	if (landed != sent)
		ThrowErrorData(bigquery_count_failure(table->name, sent, landed,
											  "The table's rows are as they were."));
}

static char *
select_sql(const BigQueryTable *table, const char *staging)
{
	return psprintf("SELECT * FROM %s AS s", bigquery_table_sql(table, staging));
}

/* Only a merge may be without a condition. */
static char *
statement_for(const BigQueryTable *table, const char *staging, const char *condition)
{
	if (table->merge != NULL)
		return merge_sql(table->merge, staging, condition);
	return psprintf("INSERT INTO %s %s WHERE %s", bigquery_table_sql(table, table->id),
					select_sql(table, staging), condition);
}

/* Each statement is a job of its own to BigQuery's limit, and each partition is written once. */
static json_t *
transaction_job(const BigQueryTable *table, const char *staging, bool replace, List *conditions)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "BEGIN TRANSACTION;\n");
	if (replace)
		appendStringInfo(&sql, "TRUNCATE TABLE %s;\n", bigquery_table_sql(table, table->id));
	foreach(cell, conditions)
		appendStringInfo(&sql, "%s;\n", statement_for(table, staging, lfirst(cell)));
	appendStringInfoString(&sql, "COMMIT TRANSACTION;");

	if (sql.len > MAX_STATEMENT_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the rows for \"%s\" need %d jobs, which one transaction cannot hold",
					   table->name, list_length(conditions)),
				errhint("Raise \"max_partitions_per_job\"."));
	return bigquery_job_statement(sql.data);
}

json_t *
bigquery_swap_job(const BigQueryTable *table, const char *staging, bool replace,
				  const Partitions *partitions)
{
	List *conditions = partitions_split(partitions);
	json_t *configuration;

	if (conditions != NIL)
		return transaction_job(table, staging, replace, conditions);
	if (table->merge != NULL)
		return replace ? transaction_job(table, staging, true, list_make1(NULL))
					   : bigquery_job_statement(merge_sql(table->merge, staging, NULL));

	configuration = bigquery_job_statement(select_sql(table, staging));
	json_object_update(json_object_get(configuration, "query"),
					   bigquery_table_destination(
						   table, table->id, replace ? "WRITE_TRUNCATE_DATA" : "WRITE_APPEND"));
	return configuration;
}
