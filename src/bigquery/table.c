/*
 * table.c
 *		Finding or creating the table that a sink writes to.
 */
#include "postgres.h"

#include "base/text.h"
#include "bigquery/names.h"
#include "bigquery/schema.h"
#include "bigquery/table.h"
#include "net/remote.h"

BigQueryTable *
bigquery_table_define(Server *server, Config *config)
{
	BigQueryTable *table = palloc0(sizeof(BigQueryTable));

	table->server = server;
	table->project = config_string(config, "project_id", server_option(server, "project_id"));
	table->dataset = config_string(config, "dataset_id", NULL);
	table->id = config_string(config, "table_id", NULL);
	table->layout = bigquery_layout_define(config);

	if (table->project == NULL)
		config_missing(config, "project_id", "Give it here, or as an option of the server.");
	if (table->dataset == NULL || table->id == NULL)
		config_missing(config, table->dataset == NULL ? "dataset_id" : "table_id",
					   "A BigQuery sink names its table by \"dataset_id\" and \"table_id\".");

	if (!bigquery_is_project_id(table->project))
		config_reject(config, "project_id",
					  psprintf("\"%s\" is not the ID of a project.", table->project),
					  "Use the project's ID, such as \"acme-prod\", and not its display name.");
	if (!bigquery_is_dataset_id(table->dataset))
		config_reject(config, "dataset_id",
					  "A dataset's name has up to 1,024 letters, digits and underscores.",
					  "The project goes in \"project_id\".");
	if (!bigquery_is_table_id(table->id))
		config_reject(
			config, "table_id",
			"A table's name has up to 1,024 bytes of letters, digits, underscores, dashes "
			"and spaces.",
			"The dataset goes in \"dataset_id\".");

	table->name = psprintf("%s.%s.%s", table->project, table->dataset, table->id);
	return table;
}

/* The table's columns, or NULL if there is no such table. */
static LogicalType *
fetch_columns(const BigQueryTable *table)
{
	HttpReply *reply = bigquery_call(table->client, "GET", table->path, NULL);
	const json_t *resource;
	const char *kind;

	if (reply->status == 404)
		return NULL;
	if (!bigquery_succeeded(reply))
		bigquery_raise(reply, "look up BigQuery table", table->name, "bigquery.tables.get");

	resource = net_json_reply("BigQuery", reply);
	kind = net_json_string(resource, "type");
	if (kind != NULL && strcmp(kind, "TABLE") != 0)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a table that takes rows", table->name),
				errdetail("Its type in BigQuery is %s.", remote_cstring(kind)),
				errhint("Choose another \"table_id\"."));
	return bigquery_fields_from_json(
		json_object_get(json_object_get(resource, "schema"), "fields"));
}

void
bigquery_table_open(BigQueryTable *table, Sink *sink, RowSchema *schema)
{
	LogicalType *existing;

	if (schema->ncolumns == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("the source has no columns to write to \"%s\"", table->name));

	table->client = bigquery_client_create(table->server, table->project);
	table->path = psprintf("/datasets/%s/tables/%s", table->dataset,
						   endpoint_escape(text_to_utf8(table->id)));
	existing = fetch_columns(table);
	table->plan = row_plan(schema, existing, &bigquery_types, table->name);
	if (existing != NULL)
		return;

	sink_check_may_create(sink);
	table->resource = net_json_own(
		json_pack("{s:{s:s, s:s, s:s}, s:{s:O}}", "tableReference", "projectId", table->project,
				  "datasetId", table->dataset, "tableId", text_to_utf8(table->id), "schema",
				  "fields", bigquery_fields_to_json(table->plan->table)));
	bigquery_layout_apply(table->layout, table->plan, table->resource);
}

/* Looks first, since the right to create datasets is often withheld. */
static void
ensure_dataset(const BigQueryTable *table)
{
	const char *location = server_option(table->server, "location");
	const char *name = psprintf("%s.%s", table->project, table->dataset);
	HttpReply *reply =
		bigquery_call(table->client, "GET", psprintf("/datasets/%s", table->dataset), NULL);

	if (bigquery_succeeded(reply))
		return;
	if (reply->status != 404)
		bigquery_raise(reply, "look up BigQuery dataset", name, "bigquery.datasets.get");

	reply = bigquery_call(
		table->client, "POST", "/datasets",
		net_json_own(json_pack("{s:{s:s, s:s}, s:s*}", "datasetReference", "projectId",
							   table->project, "datasetId", table->dataset, "location",
							   location != NULL ? text_to_utf8(location) : NULL)));
	if (!bigquery_succeeded(reply) && !bigquery_failed_with(reply, "duplicate"))
		bigquery_raise(reply, "create BigQuery dataset", name, "bigquery.datasets.create");
}

/* After our own earlier try, or a like job's, the table is the one that the rows were planned for.
 */
static void
check_created_alike(const BigQueryTable *table)
{
	const LogicalType *found = fetch_columns(table);

	if (found == NULL ||
		!json_equal(bigquery_fields_to_json(found), bigquery_fields_to_json(table->plan->table)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("BigQuery table \"%s\" was created with other columns during the run",
					   table->name),
				errhint("Run the job again."));
}

void
bigquery_table_ensure(BigQueryTable *table)
{
	HttpReply *reply;

	if (table->resource == NULL)
		return;
	ensure_dataset(table);
	reply = bigquery_call(table->client, "POST", psprintf("/datasets/%s/tables", table->dataset),
						  table->resource);
	if (bigquery_failed_with(reply, "duplicate"))
		check_created_alike(table);
	else if (!bigquery_succeeded(reply))
		bigquery_raise(reply, "create BigQuery table", table->name, "bigquery.tables.create");
	table->resource = NULL;
}
