/*
 * table.c
 *		Finding or creating the table that a sink writes to.
 */
#include "postgres.h"

#include <time.h>

#include "base/text.h"
#include "bigquery/alter.h"
#include "bigquery/job.h"
#include "bigquery/merge.h"
#include "bigquery/names.h"
#include "bigquery/schema.h"
#include "bigquery/view.h"
#include "format/change_view.h"
#include "net/loop.h"
#include "net/remote.h"
#include "row/changes.h"
#include "row/evolve.h"

/* BigQuery speaks of "a few minutes". */
#define SETTLING_MS (INT64CONST(5) * 60 * 1000)
#define STAGING_SECONDS (INT64CONST(7) * 24 * 60 * 60)

/* Bounds the time and memory of a sweep.  What it misses expires. */
#define MAX_SWEPT_PAGES 5

static char *
name_in_dataset(const BigQueryTable *table, const char *id)
{
	return psprintf("%s.%s.%s", table->project, table->dataset, id);
}

BigQueryTable *
bigquery_table_define(Server *server, Config *config)
{
	BigQueryTable *table = palloc0(sizeof(BigQueryTable));

	table->server = server;
	table->project = config_string(config, "project_id", server_option(server, "project_id"));
	table->dataset =
		config_fill(config, config_string(config, "dataset_id", NULL), bigquery_fit_for_dataset_id);
	table->id = table->given_id =
		config_fill(config, config_string(config, "table_id", NULL), bigquery_fit_for_table_id);
	table->layout = bigquery_layout_define(config);
	table->marks_deletes = change_view_marks_deletes(config);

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

	table->name = name_in_dataset(table, table->id);
	return table;
}

void
bigquery_table_connect(BigQueryTable *table)
{
	table->client = bigquery_client_create(table->server, table->project);
}

char *
bigquery_table_path(const BigQueryTable *table, const char *id)
{
	return psprintf("/datasets/%s/tables/%s", table->dataset, endpoint_escape(text_to_utf8(id)));
}

json_t *
bigquery_table_reference(const BigQueryTable *table, const char *id)
{
	return net_json_own(json_pack("{s:s, s:s, s:s}", "projectId", table->project, "datasetId",
								  table->dataset, "tableId", text_to_utf8(id)));
}

json_t *
bigquery_table_destination(const BigQueryTable *table, const char *id, const char *disposition)
{
	return net_json_own(json_pack("{s:O, s:s, s:s}", "destinationTable",
								  bigquery_table_reference(table, id), "createDisposition",
								  "CREATE_NEVER", "writeDisposition", disposition));
}

char *
bigquery_table_sql(const BigQueryTable *table, const char *id)
{
	return sql_quote_name(&sql_dialect_bigquery, text_to_utf8(name_in_dataset(table, id)));
}

json_t *
bigquery_table_fetch(const BigQueryTable *table, const char *id)
{
	HttpReply *reply = bigquery_call(table->client, "GET", bigquery_table_path(table, id), NULL);

	if (reply->status == 404)
		return NULL;
	if (!bigquery_succeeded(reply))
		bigquery_raise(reply, "look up BigQuery table", name_in_dataset(table, id),
					   "bigquery.tables.get");
	return net_json_reply("BigQuery", reply);
}

bool
bigquery_table_create(const BigQueryTable *table, const json_t *resource, const char *name)
{
	HttpReply *reply = bigquery_call(table->client, "POST",
									 psprintf("/datasets/%s/tables", table->dataset), resource);

	if (!bigquery_succeeded(reply) && !bigquery_failed_with(reply, "duplicate"))
		bigquery_raise(reply, "create BigQuery table", name, "bigquery.tables.create");
	return bigquery_succeeded(reply);
}

static json_t *
fields_of(const BigQueryTable *table)
{
	return json_object_get(json_object_get(table->resource, "schema"), "fields");
}

/* Returns the resource's columns, or NULL if there is no such table. */
static LogicalType *
adopt_resource(BigQueryTable *table, json_t *resource)
{
	const char *kind;

	table->resource = resource;
	table->creation_time = net_json_string(table->resource, "creationTime");
	if (table->resource == NULL)
		return NULL;
	kind = net_json_string(table->resource, "type");
	if (kind != NULL && strcmp(kind, "TABLE") != 0)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a table that takes rows", table->name),
				errdetail("Its type in BigQuery is %s.", remote_cstring(kind)),
				errhint("Choose another \"table_id\"."));
	return bigquery_fields_from_json(fields_of(table));
}

static void
choose_name(BigQueryTable *table, const Sink *sink)
{
	bool is_log = sink->mode == MODE_CHANGES;

	table->id = psprintf("%s%s", table->given_id, is_log ? CHANGES_SUFFIX : "");
	table->name = name_in_dataset(table, table->id);
	table->path = bigquery_table_path(table, table->id);
	if (!bigquery_is_table_id(table->id))
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("\"table_id\" leaves no room for \"" CHANGES_SUFFIX "\""),
				errhint("Choose a shorter one."));
	change_view_check_deletes(table->marks_deletes, sink);
}

void
bigquery_table_split(const BigQueryTable *table, StringInfo note)
{
	pack_text(note, table->found != NULL ? net_json_dump(table->found) : NULL);
	pack_int(note, table->altered_at);
	merge_split(table->merge, note);
}

static json_t *
unpack_table(BigQueryTable *table, StringInfo note)
{
	const char *found = unpack_text(note);

	table->altered_at = unpack_int(note);
	return found != NULL ? net_json_parse(found, strlen(found)) : NULL;
}

LogicalType *
bigquery_table_look_up(BigQueryTable *table, const Sink *sink)
{
	table->sink = sink;
	choose_name(table, sink);
	bigquery_table_connect(table);
	return adopt_resource(table, sink->part != NULL ? unpack_table(table, sink->part->note)
													: bigquery_table_fetch(table, table->id));
}

static void
plan_creation(BigQueryTable *table)
{
	sink_check_may_create(table->sink);
	table->resource = net_json_own(
		json_pack("{s:O, s:{s:O}}", "tableReference", bigquery_table_reference(table, table->id),
				  "schema", "fields", bigquery_fields_to_json(table->plan->table)));
	if (table->sink->mode == MODE_CHANGES || table->sink->mode == MODE_UPSERT)
		bigquery_layout_cluster_on_key(table->plan, table->resource);
	bigquery_layout_apply(table->layout, table->plan, table->resource);
}

void
bigquery_table_open(BigQueryTable *table, Sink *sink, RowSchema *schema)
{
	LogicalType *existing;
	const char *rows;

	table->context = CurrentMemoryContext;
	table->is_ensured = sink->part != NULL;
	existing = bigquery_table_look_up(table, sink);
	table->found = existing != NULL ? net_json_own(json_deep_copy(table->resource)) : NULL;

	rows = net_json_string(table->resource, "numRows");
	table->has_rows = (rows != NULL && strcmp(rows, "0") != 0) ||
					  json_object_get(table->resource, "streamingBuffer") != NULL;
	sink->target_is_empty = !table->has_rows;
	table->is_new = sink->target_is_new = existing == NULL;
	table->plan =
		evolve_plan(sink, schema, existing, &bigquery_types, table->name, &table->alterations);
	if (table->is_new)
		plan_creation(table);
	table->view =
		sink->mode == MODE_CHANGES && sink->part == NULL ? bigquery_view_plan(table) : NULL;
	table->merge = sink->mode == MODE_UPSERT ? merge_begin(table) : NULL;
}

bool
bigquery_dataset_exists(const BigQueryTable *table)
{
	HttpReply *reply =
		bigquery_call(table->client, "GET", psprintf("/datasets/%s", table->dataset), NULL);

	if (!bigquery_succeeded(reply) && reply->status != 404)
		bigquery_raise(reply, "look up BigQuery dataset",
					   psprintf("%s.%s", table->project, table->dataset), "bigquery.datasets.get");
	return bigquery_succeeded(reply);
}

/* Looks first, since the right to create datasets is often withheld. */
static void
ensure_dataset(const BigQueryTable *table)
{
	const char *location = server_option(table->server, "location");
	const char *name = psprintf("%s.%s", table->project, table->dataset);
	HttpReply *reply;

	if (bigquery_dataset_exists(table))
		return;
	reply = bigquery_call(
		table->client, "POST", "/datasets",
		net_json_own(json_pack("{s:{s:s, s:s}, s:s*}", "datasetReference", "projectId",
							   table->project, "datasetId", table->dataset, "location",
							   location != NULL ? text_to_utf8(location) : NULL)));
	if (!bigquery_succeeded(reply) && !bigquery_failed_with(reply, "duplicate"))
		bigquery_raise(reply, "create BigQuery dataset", name, "bigquery.datasets.create");
}

/* If it exists after all, by our own earlier try or a like job's, it must suit the rows' plan. */
static void
create_table(BigQueryTable *table)
{
	const json_t *wanted = fields_of(table);
	const LogicalType *found;
	bool is_ours;

	ensure_dataset(table);
	is_ours = bigquery_table_create(table, table->resource, table->name);
	found = adopt_resource(table, bigquery_table_fetch(table, table->id));
	if (found == NULL || (!is_ours && !json_equal(bigquery_fields_to_json(found), wanted)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("BigQuery table \"%s\" was created with other columns during the run",
					   table->name),
				errhint("Run the job again."));
}

void
bigquery_table_ensure(BigQueryTable *table)
{
	MemoryContext caller;

	if (table->is_ensured)
		return;
	caller = MemoryContextSwitchTo(table->context);
	if (table->is_new)
		create_table(table);
	else if (table->alterations != NIL)
	{
		bigquery_alter(table);
		table->altered_at = loop_now();
	}
	if (table->view != NULL)
		bigquery_view_apply(table, table->view);
	table->is_ensured = true;
	MemoryContextSwitchTo(caller);
}

bool
bigquery_table_is_settling(const BigQueryTable *table)
{
	return table->altered_at != 0 && loop_now() - table->altered_at < SETTLING_MS;
}

const char *
bigquery_table_location(const BigQueryTable *table)
{
	const char *location = net_json_string(table->resource, "location");

	return location != NULL ? remote_cstring(location) : server_option(table->server, "location");
}

json_t *
bigquery_table_sent_fields(const BigQueryTable *table)
{
	return table->merge != NULL ? merge_staging_fields(table->merge, fields_of(table))
								: fields_of(table);
}

const char *
bigquery_table_partition_field(const BigQueryTable *table)
{
	const json_t *by_time = json_object_get(table->resource, "timePartitioning");

	return net_json_string(
		by_time != NULL ? by_time : json_object_get(table->resource, "rangePartitioning"), "field");
}

char *
bigquery_staging_id(void)
{
	return psprintf("_%s", bigquery_job_new_id());
}

void
bigquery_staging_create(BigQueryTable *table, const char *id)
{
	const char *field;
	json_t *resource;

	bigquery_table_ensure(table);
	field = bigquery_table_partition_field(table);
	resource = net_json_own(json_pack(
		"{s:O, s:s, s:{s:O}, s:O*, s:o*}", "tableReference", bigquery_table_reference(table, id),
		"expirationTime", psprintf(INT64_FORMAT "000", time(NULL) + STAGING_SECONDS), "schema",
		"fields", bigquery_table_sent_fields(table), "encryptionConfiguration",
		json_object_get(table->resource, "encryptionConfiguration"), "clustering",
		field != NULL ? json_pack("{s:[s]}", "fields", field) : NULL));

	/* With this name, a duplicate is our own earlier try. */
	bigquery_table_create(table, resource, name_in_dataset(table, id));
}

void
bigquery_staging_drop(const BigQueryTable *table, const char *id)
{
	HttpReply *reply = bigquery_call(table->client, "DELETE", bigquery_table_path(table, id), NULL);

	if (!bigquery_succeeded(reply) && reply->status != 404)
		ereport(WARNING, errmsg("could not drop BigQuery table \"%s\"", name_in_dataset(table, id)),
				errdetail("BigQuery answered with status %d.  The table expires by itself.",
						  reply->status));
}

/* Returns the next page's token, or NULL. */
static char *
sweep_page(const BigQueryTable *table, const char *prefix, const char *token)
{
	HttpRequest request =
		bigquery_request(table->client, "GET", psprintf("/datasets/%s/tables", table->dataset));
	const HttpReply *reply;
	const json_t *page;
	const json_t *tables;

	request.path = psprintf("%s&maxResults=1000", request.path);
	if (*token != '\0')
		request.path = psprintf("%s&pageToken=%s", request.path, endpoint_escape(token));
	reply = http_perform(&request);
	if (!bigquery_succeeded(reply))
		bigquery_raise(reply, "look for old staging tables of", table->name,
					   "bigquery.tables.list");

	page = net_json_reply("BigQuery", reply);
	tables = json_object_get(page, "tables");
	for (size_t i = 0; i < json_array_size(tables); i++)
	{
		const char *id = net_json_string(
			json_object_get(json_array_get(tables, i), "tableReference"), "tableId");

		if (id != NULL && strncmp(id, prefix, strlen(prefix)) == 0)
			bigquery_staging_drop(table, text_from_utf8(id));
	}
	token = net_json_string(page, "nextPageToken");
	return token != NULL && *token != '\0' ? pstrdup(token) : NULL;
}

void
bigquery_staging_sweep(const BigQueryTable *table, const char *prefix)
{
	const char *token = "";

	for (int pages = 0; token != NULL && pages < MAX_SWEPT_PAGES; pages++)
		token = sweep_page(table, prefix, token);
}
