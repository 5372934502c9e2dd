/*
 * check.c
 *		What rivet_check() finds about a BigQuery sink, by whichever method.
 *
 * BigQuery tests permissions only on a table that exists.  For the others there is the dry run of
 * a statement, which starts no job.
 */
#include "postgres.h"

#include "base/finding.h"
#include "base/text.h"
#include "bigquery/alter.h"
#include "bigquery/check.h"
#include "bigquery/job.h"
#include "bigquery/schema.h"
#include "bigquery/view.h"
#include "format/change_view.h"
#include "net/probe.h"
#include "row/explain.h"

bool
bigquery_check_access(BigQueryTable *table)
{
	bool answers;

	bigquery_table_connect(table);
	answers = probe_http(table->server, "BigQuery", table->client->endpoint,
						 psprintf("%s/datasets/%s", table->client->project_path, table->dataset));
	return probe_credentials(table->server, table->client->tokens, table->client->endpoint) &&
		   answers;
}

static HttpReply *
dry_run(const BigQueryTable *table, const char *sql)
{
	json_t *configuration = bigquery_job_statement(sql);

	json_object_set_new(configuration, "dryRun", json_true());
	return bigquery_call(table->client, "POST", "/jobs",
						 net_json_own(json_pack("{s:O}", "configuration", configuration)));
}

static void
try_job(void *argument)
{
	const BigQueryTable *table = argument;
	const HttpReply *reply = dry_run(table, "SELECT 1");

	if (!bigquery_succeeded(reply))
		bigquery_job_raise_refusal(reply, table->project);
}

bool
bigquery_check_jobs(const BigQueryTable *table)
{
	return finding_try_once(table->server->name, "rights", try_job,
							unconstify(BigQueryTable *, table),
							psprintf("The account may run jobs in project %s.", table->project));
}

static char *
quoted(const char *name)
{
	return sql_quote_name(&sql_dialect_bigquery, name);
}

static char *
dataset_sql(const BigQueryTable *table)
{
	return psprintf("CREATE SCHEMA %s",
					quoted(psprintf("%s.%s", table->client->project, table->dataset)));
}

static void
append_partitioning(StringInfo sql, const BigQueryTable *table, const LogicalType *field)
{
	const char *unit =
		net_json_string(json_object_get(table->resource, "timePartitioning"), "type");
	const json_t *range =
		json_object_get(json_object_get(table->resource, "rangePartitioning"), "range");

	appendStringInfoString(sql, " PARTITION BY ");
	if (range != NULL)
		appendStringInfo(sql, "RANGE_BUCKET(%s, GENERATE_ARRAY(%s, %s, %s))", quoted(field->name),
						 net_json_string(range, "start"), net_json_string(range, "end"),
						 net_json_string(range, "interval"));
	else if (field->kind == LOGICAL_DATE && text_equal(unit, "DAY"))
		appendStringInfoString(sql, quoted(field->name));
	else
		appendStringInfo(sql, "%s_TRUNC(%s, %s)", bigquery_types.type_name(field),
						 quoted(field->name), unit);
}

/* The resource that a run would send, as a statement. */
static char *
table_sql(const BigQueryTable *table)
{
	const json_t *cluster =
		json_object_get(json_object_get(table->resource, "clustering"), "fields");
	const LogicalType *partitioned = NULL;
	StringInfo sql = makeStringInfo();
	ListCell *cell;

	appendStringInfo(sql, "CREATE TABLE %s (", bigquery_table_sql(table, table->id));
	foreach(cell, table->plan->table->members)
	{
		const LogicalType *field = lfirst(cell);

		appendStringInfo(sql, "%s%s %s%s", foreach_current_index(cell) > 0 ? ", " : "",
						 quoted(field->name),
						 sql_type(&sql_dialect_bigquery, &bigquery_types, field),
						 field->required && field->kind != LOGICAL_LIST ? " NOT NULL" : "");
		if (text_equal(field->name, bigquery_table_partition_field(table)))
			partitioned = field;
	}
	appendStringInfoChar(sql, ')');
	if (partitioned != NULL)
		append_partitioning(sql, table, partitioned);
	for (size_t i = 0; i < json_array_size(cluster); i++)
		appendStringInfo(sql, "%s%s", i > 0 ? ", " : " CLUSTER BY ",
						 quoted(json_string_value(json_array_get(cluster, i))));
	return sql->data;
}

static void
try_creating_dataset(void *argument)
{
	const BigQueryTable *table = argument;
	const HttpReply *reply = dry_run(table, dataset_sql(table));

	if (bigquery_failed_with(reply, "accessDenied"))
		bigquery_raise(reply, "create BigQuery dataset", table->dataset,
					   "bigquery.datasets.create");
}

static void
try_creating_table(void *argument)
{
	const BigQueryTable *table = argument;
	const HttpReply *reply =
		dry_run(table, psprintf("CREATE TABLE %s (x INT64)",
								bigquery_table_sql(table, bigquery_staging_id())));

	if (bigquery_failed_with(reply, "accessDenied"))
		bigquery_raise(reply, "create a table in BigQuery dataset", table->dataset,
					   "bigquery.tables.create");
}

static void
test_permissions(void *argument)
{
	const BigQueryTable *table = argument;
	json_t *needed = net_json_own(json_pack("[s]", "bigquery.tables.updateData"));
	const HttpReply *reply;
	const char *missing;

	if (table->alterations != NIL)
		json_array_append_new(needed, json_string("bigquery.tables.update"));
	if (table->merge != NULL)
		json_array_append_new(needed, json_string("bigquery.tables.getData"));
	reply = bigquery_call(table->client, "POST", psprintf("%s:testIamPermissions", table->path),
						  net_json_own(json_pack("{s:O}", "permissions", needed)));
	if (!bigquery_succeeded(reply))
		bigquery_raise(reply, "test the permissions on BigQuery table", table->name,
					   "bigquery.tables.get");

	missing = bigquery_missing_permissions(reply, needed);
	if (missing != NULL)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("the account in the user mapping lacks %s on \"%s\"", missing, table->name),
				errhint("Grant it roles/bigquery.dataEditor on the dataset."));
}

void
bigquery_explain(const BigQueryTable *table, bool runs_jobs, bool has_staging_table)
{
	void *argument = unconstify(BigQueryTable *, table);
	bool lacks_dataset;

	explain_plan(table->plan);
	lacks_dataset = table->is_new && !bigquery_dataset_exists(table);
	explain_remote_ddl(lacks_dataset ? dataset_sql(table) : NULL);
	explain_remote_ddl(table->is_new ? table_sql(table) : NULL);
	if (table->alterations != NIL)
		finding_ok("ddl", "%s", bigquery_alter_script(table));
	explain_remote_ddl(table->view != NULL ? bigquery_view_statement(table, table->view) : NULL);

	if (!table->is_new)
		finding_try("rights", test_permissions, argument, "The account may write to the table.");
	if (!runs_jobs || !bigquery_check_jobs(table))
		return;
	if (lacks_dataset)
		finding_try("rights", try_creating_dataset, argument, "The account may create datasets.");
	else if (table->is_new || has_staging_table)
		finding_try("rights", try_creating_table, argument,
					"The account may create tables in the dataset.");
}
