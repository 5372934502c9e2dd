/*
 * load_format.c
 *		The kind of file, and of job, that lands a table's columns in their own types.
 *
 * Every job spells out its columns.  Left to inference, a DATETIME would be taken for a TIMESTAMP.
 * It names its character map too: a project's default may rename a file's flexible column names,
 *and a listed column that the file lacks is loaded as NULL.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "bigquery/job.h"
#include "bigquery/load_format.h"
#include "bigquery/schema.h"
#include "format/change_view.h"

#define MAX_URIS 10000

/* Half of what a statement may hold, which leaves room for its columns. */
#define MAX_STATEMENT_URI_BYTES 500000

static bool
has_kind(List *plans, LogicalKind kind)
{
	ListCell *cell;

	foreach(cell, plans)
	{
		const ValuePlan *plan = lfirst(cell);

		if (plan->type->kind == kind || has_kind(plan->members, kind))
			return true;
	}
	return false;
}

/* BigQuery reads no INTERVAL from Parquet, and JSON only in a statement. */
LoadFormat
load_format_choose(const RowPlan *plan, bool has_bucket)
{
	if (has_kind(plan->columns, LOGICAL_INTERVAL))
		return LOAD_JSON_LINES;
	if (has_kind(plan->columns, LOGICAL_JSON))
		return has_bucket ? LOAD_PARQUET_BY_STATEMENT : LOAD_JSON_LINES;
	return LOAD_PARQUET;
}

/* The table's own description of each column that the source fills. */
static json_t *
loaded_fields(const BigQueryTable *table)
{
	const json_t *all = bigquery_table_sent_fields(table);
	json_t *by_name = net_json_own(json_pack("{}"));
	json_t *fields = net_json_own(json_array());
	ListCell *cell;

	for (size_t i = 0; i < json_array_size(all); i++)
		json_object_set(by_name, net_json_string(json_array_get(all, i), "name"),
						json_array_get(all, i));
	foreach(cell, table->plan->columns)
	{
		if (json_array_append(
				fields, json_object_get(by_name, ((ValuePlan *) lfirst(cell))->type->name)) != 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("the columns of \"%s\" changed during the run", table->name),
					errhint("Run the job again."));
	}
	return fields;
}

static json_t *
load_job(LoadFormat format, const BigQueryTable *table, const char *id, List *uris)
{
	json_t *load = bigquery_table_destination(table, id, "WRITE_APPEND");
	json_t *sources = net_json_own(json_array());
	ListCell *cell;

	json_object_set_new(load, "schema", json_pack("{s:O}", "fields", loaded_fields(table)));
	if (format == LOAD_JSON_LINES)
		json_object_set_new(load, "sourceFormat", json_string("NEWLINE_DELIMITED_JSON"));
	else
		json_object_update(load,
						   net_json_own(json_pack("{s:s, s:s, s:{s:b}, s:[ss]}", "sourceFormat",
												  "PARQUET", "columnNameCharacterMap", "STRICT",
												  "parquetOptions", "enableListInference", true,
												  "decimalTargetTypes", "NUMERIC", "BIGNUMERIC")));

	foreach(cell, uris)
		json_array_append_new(sources, json_string(lfirst(cell)));
	if (uris != NIL)
		json_object_set(load, "sourceUris", sources);
	return net_json_own(json_pack("{s:O}", "load", load));
}

static void append_fields(StringInfo sql, List *fields);

static void
append_type(StringInfo sql, const LogicalType *type)
{
	check_stack_depth();
	if (type->kind == LOGICAL_LIST)
	{
		appendStringInfoString(sql, "ARRAY<");
		append_type(sql, linitial(type->members));
		appendStringInfoChar(sql, '>');
	}
	else if (type->kind == LOGICAL_STRUCT)
	{
		appendStringInfoString(sql, "STRUCT<");
		append_fields(sql, type->members);
		appendStringInfoChar(sql, '>');
	}
	else
		appendStringInfoString(sql, bigquery_types.type_name(type));
}

static void
append_fields(StringInfo sql, List *fields)
{
	ListCell *cell;

	foreach(cell, fields)
	{
		const LogicalType *field = lfirst(cell);

		appendStringInfo(sql, "%s%s ", foreach_current_index(cell) > 0 ? ", " : "",
						 sql_quote_name(&sql_dialect_bigquery, field->name));
		append_type(sql, field);
		if (field->required)
			appendStringInfoString(sql, " NOT NULL");
	}
}

/* A URI holds no control character. */
static char *
quote_uri(const char *uri)
{
	StringInfoData literal;

	initStringInfo(&literal);
	appendStringInfoChar(&literal, '\'');
	for (; *uri != '\0'; uri++)
	{
		if (*uri == '\'' || *uri == '\\')
			appendStringInfoChar(&literal, '\\');
		appendStringInfoChar(&literal, *uri);
	}
	appendStringInfoChar(&literal, '\'');
	return literal.data;
}

static json_t *
load_statement(const BigQueryTable *table, const char *id, List *uris)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfo(&sql, "LOAD DATA INTO %s (", bigquery_table_sql(table, id));
	append_fields(&sql, bigquery_fields_from_json(loaded_fields(table))->members);
	appendStringInfoString(&sql, ") FROM FILES (format = 'PARQUET', enable_list_inference = true, "
								 "column_name_character_map = 'STRICT', "
								 "decimal_target_types = ['NUMERIC', 'BIGNUMERIC'], uris = [");
	foreach(cell, uris)
		appendStringInfo(&sql, "%s%s", foreach_current_index(cell) > 0 ? ", " : "",
						 quote_uri(lfirst(cell)));
	appendStringInfoString(&sql, "])");
	return bigquery_job_statement(sql.data);
}

json_t *
load_format_job(LoadFormat format, const BigQueryTable *table, const char *id, List *uris)
{
	return format == LOAD_PARQUET_BY_STATEMENT ? load_statement(table, id, uris)
											   : load_job(format, table, id, uris);
}

List *
load_format_group(LoadFormat format, List *uris)
{
	List *groups = NIL;
	List *group = NIL;
	size_t bytes = 0;
	ListCell *cell;

	foreach(cell, uris)
	{
		group = lappend(group, lfirst(cell));
		if (format == LOAD_PARQUET_BY_STATEMENT)
			bytes += strlen(quote_uri(lfirst(cell))) + strlen(", ");
		if (list_length(group) == MAX_URIS || bytes >= MAX_STATEMENT_URI_BYTES ||
			lnext(uris, cell) == NULL)
		{
			groups = lappend(groups, group);
			group = NIL;
			bytes = 0;
		}
	}
	return groups;
}
