/*
 * alter.c
 *		Making a table's columns follow those of its source.
 *
 * One patch adds and relaxes all fields, since BigQuery allows a table few updates in a row.  A
 * patch cannot change a type, so that takes a statement.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "base/text.h"
#include "bigquery/alter.h"
#include "bigquery/job.h"
#include "bigquery/schema.h"
#include "format/change_view.h"
#include "row/evolve.h"

static char *
quoted_name(const LogicalType *field)
{
	return sql_quote_name(&sql_dialect_bigquery, field->name);
}

static const char *
type_sql(const LogicalType *type)
{
	return sql_type(&sql_dialect_bigquery, &bigquery_types, type);
}

/* NULL if there is nothing of that kind.  Only a widening can be spelt for a struct's field. */
static char *
statement_for(const BigQueryTable *table, AlterationKind kind)
{
	StringInfo clauses = makeStringInfo();
	List *done = NIL;
	ListCell *cell;

	foreach(cell, table->alterations)
	{
		const Alteration *alteration = lfirst(cell);
		LogicalType *column = linitial(alteration->path);

		if (alteration->kind != kind || list_member_ptr(done, column) ||
			(kind != ALTER_WIDEN && list_length(alteration->path) > 1))
			continue;
		appendStringInfo(clauses, "%s%s COLUMN %s %s%s", done != NIL ? ", " : "",
						 kind == ALTER_ADD ? "ADD" : "ALTER", quoted_name(column),
						 kind == ALTER_WIDEN ? "SET DATA TYPE " : "",
						 kind == ALTER_RELAX ? "DROP NOT NULL" : type_sql(column));
		done = lappend(done, column);
	}
	if (done == NIL)
		return NULL;
	return psprintf("ALTER TABLE %s %s", bigquery_table_sql(table, table->id), clauses->data);
}

char *
bigquery_alter_script(const BigQueryTable *table)
{
	StringInfo hint = makeStringInfo();
	ListCell *cell;

	for (AlterationKind kind = ALTER_ADD; kind <= ALTER_WIDEN; kind++)
	{
		const char *sql = statement_for(table, kind);

		if (sql != NULL)
			appendStringInfo(hint, "%s; ", text_from_utf8(sql));
	}
	foreach(cell, table->alterations)
	{
		const Alteration *alteration = lfirst(cell);

		if (alteration->kind != ALTER_WIDEN && list_length(alteration->path) > 1)
			appendStringInfo(hint, "Give the table's schema a nullable field \"%s\" of type %s. ",
							 alteration->name, text_from_utf8(type_sql(llast(alteration->path))));
	}
	return text_trim(hint->data);
}

static json_t *
find_field(const json_t *fields, const char *name)
{
	for (size_t i = 0; i < json_array_size(fields); i++)
	{
		if (text_equal(net_json_string(json_array_get(fields, i), "name"), name))
			return json_array_get(fields, i);
	}
	return NULL;
}

/* Edits the fields as BigQuery gave them, which keeps their descriptions and policy tags. */
static bool
edit_fields(json_t *fields, const Alteration *alteration)
{
	LogicalType *field = llast(alteration->path);
	LogicalType alone = {LOGICAL_STRUCT, .members = list_make1(field)};
	json_t *found;

	for (int i = 0; i < list_length(alteration->path) - 1; i++)
		fields = json_object_get(
			find_field(fields, ((LogicalType *) list_nth(alteration->path, i))->name), "fields");
	found = find_field(fields, field->name);

	if (alteration->kind == ALTER_ADD && found == NULL)
		return json_array_extend(fields, bigquery_fields_to_json(&alone)) == 0;
	if (alteration->kind == ALTER_RELAX)
		return json_object_set_new(found, "mode", json_string("NULLABLE")) == 0;
	return false;
}

static void
refresh(BigQueryTable *table)
{
	table->resource = bigquery_table_fetch(table, table->id);
	if (table->resource == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("BigQuery table \"%s\" was dropped during the run", table->name));
}

/* A column that somebody adds in between makes BigQuery refuse the patch, so none is lost. */
static void
patch_fields(BigQueryTable *table)
{
	json_t *schema = json_object_get(table->resource, "schema");
	bool is_edited = false;
	HttpReply *reply;
	ListCell *cell;

	if (json_object_get(schema, "fields") == NULL)
		schema = net_json_own(json_pack("{s:[]}", "fields"));
	foreach(cell, table->alterations)
		is_edited |= edit_fields(json_object_get(schema, "fields"), lfirst(cell));
	if (!is_edited)
		return;

	reply = bigquery_call(table->client, "PATCH", table->path,
						  net_json_own(json_pack("{s:O}", "schema", schema)));
	if (bigquery_failed_with(reply, "accessDenied"))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("could not alter BigQuery table \"%s\" for column \"%s\"", table->name,
					   ((Alteration *) linitial(table->alterations))->name),
				errdetail("The account in the user mapping lacks the permission "
						  "bigquery.tables.update."),
				errhint("%s", bigquery_alter_script(table)));
	if (!bigquery_succeeded(reply))
		bigquery_raise(reply, "alter BigQuery table", table->name, "bigquery.tables.update");
}

static void
widen_columns(BigQueryTable *table)
{
	const char *sql = statement_for(table, ALTER_WIDEN);
	BigQueryJob job = {.client = table->client, .target = table->name, .is_new = true};
	ErrorData *failure;

	if (sql == NULL)
		return;
	job.id = bigquery_job_new_id();
	job.location = bigquery_table_location(table);
	job.labels = bigquery_job_labels(table->sink->job, "alter", table->id);
	failure = bigquery_job_run(&job, bigquery_job_statement(sql)).failure;
	if (failure == NULL)
		return;
	failure->message = psprintf("could not widen a column of BigQuery table \"%s\"", table->name);
	failure->hint = psprintf("%s;", text_from_utf8(sql));
	ThrowErrorData(failure);
}

void
bigquery_alter(BigQueryTable *table)
{
	refresh(table);
	patch_fields(table);
	widen_columns(table);
	refresh(table);
	evolve_report(table->sink, table->name, table->alterations);
}
