/*
 * layout.c
 *		The partitioning and clustering of a table that a job creates.
 */
#include "postgres.h"

#include "parser/scansup.h"

#include "base/text.h"
#include "bigquery/layout.h"

#define MAX_CLUSTER_COLUMNS 4
#define KIND(name) (1 << LOGICAL_##name)
#define TIME_KINDS (KIND(DATE) | KIND(DATETIME) | KIND(TIMESTAMP))
#define CLUSTER_KINDS                                                                              \
	(TIME_KINDS | KIND(BOOL) | KIND(INT64) | KIND(DECIMAL) | KIND(STRING) | KIND(GEOGRAPHY))

struct BigQueryLayout
{
	const char *partition_column; /* or NULL */
	const char *unit;			  /* NULL for a range of integers */
	int64 range[3];				  /* start, end and interval */
	List *cluster_columns;
};

/* Moves past `token`, in any letter case, if it comes next. */
static bool
accept_token(const char **at, const char *token)
{
	while (scanner_isspace(**at))
		(*at)++;
	if (pg_strncasecmp(*at, token, strlen(token)) != 0)
		return false;
	*at += strlen(token);
	return true;
}

static bool
accept_call(const char **at, const char *function)
{
	const char *after = *at;

	if (!accept_token(&after, function) || !accept_token(&after, "("))
		return false;
	*at = after;
	return true;
}

/* A name in backticks or double quotes, or else all up to the next of `stops`. */
static bool
accept_column(const char **at, const char *stops, BigQueryLayout *layout)
{
	const char *quote = accept_token(at, "`") ? "`" : accept_token(at, "\"") ? "\"" : NULL;
	size_t length = strcspn(*at, quote != NULL ? quote : stops);
	char *name = pnstrdup(*at, length);

	*at += length;
	layout->partition_column = quote != NULL ? name : text_trim(name);
	return length > 0 && (quote == NULL || accept_token(at, quote));
}

static bool
accept_unit(const char **at, BigQueryLayout *layout)
{
	static const char *const units[] = {"HOUR", "DAY", "MONTH", "YEAR"};

	for (size_t i = 0; i < lengthof(units); i++)
	{
		layout->unit = units[i];
		if (accept_token(at, units[i]))
			return true;
	}
	return false;
}

static bool
accept_range(const char **at, BigQueryLayout *layout)
{
	layout->unit = NULL;
	if (!accept_call(at, "GENERATE_ARRAY"))
		return false;
	for (size_t i = 0; i < lengthof(layout->range); i++)
	{
		const char *start = *at;
		char *end;

		errno = 0;
		layout->range[i] = strtoi64(start, &end, 10);
		*at = end;
		if (errno != 0 || end == start ||
			!accept_token(at, i + 1 < lengthof(layout->range) ? "," : ")"))
			return false;
	}
	return layout->range[0] < layout->range[1] && layout->range[2] > 0;
}

static bool
parse_partitioning(const char *at, BigQueryLayout *layout)
{
	bool parsed;

	layout->unit = "DAY";
	if (accept_call(&at, "DATE"))
		parsed = accept_column(&at, ",()", layout) && accept_token(&at, ")");
	else if (accept_call(&at, "DATE_TRUNC") || accept_call(&at, "DATETIME_TRUNC") ||
			 accept_call(&at, "TIMESTAMP_TRUNC"))
		parsed = accept_column(&at, ",()", layout) && accept_token(&at, ",") &&
				 accept_unit(&at, layout) && accept_token(&at, ")");
	else if (accept_call(&at, "RANGE_BUCKET"))
		parsed = accept_column(&at, ",()", layout) && accept_token(&at, ",") &&
				 accept_range(&at, layout) && accept_token(&at, ")");
	else
		parsed = accept_column(&at, ",()", layout);
	return parsed && *text_trim(at) == '\0';
}

BigQueryLayout *
bigquery_layout_define(Config *config)
{
	BigQueryLayout *layout = palloc0(sizeof(BigQueryLayout));
	const char *partitioning = config_string(config, "partition_by", NULL);

	if (partitioning != NULL && !parse_partitioning(partitioning, layout))
		config_reject(config, "partition_by", "BigQuery cannot partition a table that way.",
					  "Use a column, DATE(column), TIMESTAMP_TRUNC(column, unit) with HOUR, DAY, "
					  "MONTH or YEAR, or RANGE_BUCKET(column, GENERATE_ARRAY(start, end, step)).");
	layout->cluster_columns = config_names(config, "cluster_by");
	if (list_length(layout->cluster_columns) > MAX_CLUSTER_COLUMNS)
		config_reject(config, "cluster_by",
					  psprintf("BigQuery clusters by at most %d columns.", MAX_CLUSTER_COLUMNS),
					  NULL);
	return layout;
}

/* The target's name for a column, which the user may have called by either of its names. */
static const char *
field_for(const RowPlan *plan, const char *name, const char *setting, int kinds, const char *hint)
{
	const ValuePlan *column = NULL;
	ListCell *cell;

	foreach(cell, plan->columns)
	{
		const ValuePlan *candidate = lfirst(cell);

		if (pg_strcasecmp(candidate->type->name, text_to_utf8(name)) == 0)
			column = candidate;
	}
	if (column == NULL)
		column = list_nth(plan->columns, row_require_column(plan->schema, name, setting));
	if ((kinds & (1 << column->type->kind)) == 0)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("\"%s\" cannot use column \"%s\" of type %s", setting, name,
					   column->system->type_name(column->type)),
				errhint("%s", hint));
	return column->type->name;
}

static void
apply_partitioning(const BigQueryLayout *layout, const RowPlan *plan, json_t *table)
{
	int kinds = layout->unit == NULL				? KIND(INT64)
				: strcmp(layout->unit, "HOUR") == 0 ? TIME_KINDS & ~KIND(DATE)
													: TIME_KINDS;
	const char *field =
		field_for(plan, layout->partition_column, "sink.partition_by", kinds,
				  "BigQuery partitions a TIMESTAMP or DATETIME by hours or longer, a "
				  "DATE by days or longer, and an INT64 with RANGE_BUCKET().");

	if (layout->unit != NULL)
		json_object_set_new(table, "timePartitioning",
							json_pack("{s:s, s:s}", "type", layout->unit, "field", field));
	else
		json_object_set_new(table, "rangePartitioning",
							json_pack("{s:s, s:{s:s, s:s, s:s}}", "field", field, "range", "start",
									  psprintf(INT64_FORMAT, layout->range[0]), "end",
									  psprintf(INT64_FORMAT, layout->range[1]), "interval",
									  psprintf(INT64_FORMAT, layout->range[2])));
}

void
bigquery_layout_apply(const BigQueryLayout *layout, const RowPlan *plan, json_t *table)
{
	json_t *fields = net_json_own(json_array());
	ListCell *cell;

	if (layout->partition_column != NULL)
		apply_partitioning(layout, plan, table);

	foreach(cell, layout->cluster_columns)
	{
		const char *field = field_for(plan, lfirst(cell), "sink.cluster_by", CLUSTER_KINDS,
									  "BigQuery clusters by STRING, INT64, NUMERIC, BIGNUMERIC, "
									  "BOOL, DATE, DATETIME, TIMESTAMP and GEOGRAPHY columns.");

		json_array_append_new(fields, json_string(field));
	}
	if (layout->cluster_columns != NIL)
		json_object_set_new(table, "clustering", json_pack("{s:O}", "fields", fields));
}

void
bigquery_layout_cluster_on_key(const RowPlan *plan, json_t *table)
{
	json_t *fields = net_json_own(json_array());

	for (int i = 0; i < plan->schema->nkeys && json_array_size(fields) < MAX_CLUSTER_COLUMNS; i++)
	{
		const ValuePlan *column = list_nth(plan->columns, plan->schema->keys[i]);

		if ((CLUSTER_KINDS & (1 << column->type->kind)) != 0)
			json_array_append_new(fields, json_string(column->type->name));
	}
	if (json_array_size(fields) > 0)
		json_object_set_new(table, "clustering", json_pack("{s:O}", "fields", fields));
}
