/*
 * schema.c
 *		BigQuery's types, and a table's schema in its REST form.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "bigquery/names.h"
#include "bigquery/schema.h"
#include "row/type_names.h"

#define NUMERIC_PRECISION 38
#define NUMERIC_SCALE 9
#define BIGNUMERIC_PRECISION 76
#define BIGNUMERIC_SCALE 38

static const NamedType type_names[] = {
	{"STRING", {LOGICAL_STRING}},
	{"BYTES", {LOGICAL_BYTES}},
	{"BOOL", {LOGICAL_BOOL}},
	{"INT64", {LOGICAL_INT64}},
	{"FLOAT64", {LOGICAL_FLOAT64}},
	{"NUMERIC", {LOGICAL_DECIMAL, NUMERIC_PRECISION, NUMERIC_SCALE}},
	{"BIGNUMERIC", {LOGICAL_DECIMAL, BIGNUMERIC_PRECISION, BIGNUMERIC_SCALE}},
	{"DATE", {LOGICAL_DATE}},
	{"TIME", {LOGICAL_TIME}},
	{"DATETIME", {LOGICAL_DATETIME}},
	{"TIMESTAMP", {LOGICAL_TIMESTAMP}},
	{"JSON", {LOGICAL_JSON}},
	{"INTERVAL", {LOGICAL_INTERVAL}},
	{"GEOGRAPHY", {LOGICAL_GEOGRAPHY}},
	{"RECORD", {LOGICAL_STRUCT}},
	{NULL},
};

static const char *
type_name(const LogicalType *type)
{
	return type_names_print(type_names, &bigquery_types, type);
}

static LogicalType *
parse_type(const char *text, const char *column)
{
	return type_names_parse(type_names, &bigquery_types, text, column);
}

void
bigquery_check_type(const char *type, const char *column)
{
	parse_type(type, column);
}

const TypeSystem bigquery_types = {
	.service = "BigQuery",
	.min_year = 1,
	.max_year = 9999,
	.max_interval_years = 10000,
	.max_integer_digits = BIGNUMERIC_PRECISION - BIGNUMERIC_SCALE,
	.max_scale = BIGNUMERIC_SCALE,
	.max_struct_depth = 15,
	.max_json_depth = 500,
	.field_name = bigquery_column_name,
	.fold_name = bigquery_fold_name,
	.parse_type = parse_type,
	.type_name = type_name,
};

/* No column is REQUIRED or has a precision, so that the table outlasts such changes of its source.
 */
json_t *
bigquery_fields_to_json(const LogicalType *table)
{
	json_t *fields = net_json_own(json_array());
	ListCell *cell;

	foreach(cell, table->members)
	{
		const LogicalType *field = lfirst(cell);
		bool is_list = field->kind == LOGICAL_LIST;
		const LogicalType *type = is_list ? linitial(field->members) : field;
		json_t *nested = type->kind == LOGICAL_STRUCT ? bigquery_fields_to_json(type) : NULL;

		json_array_append(
			fields, net_json_own(json_pack("{s:s, s:s, s:s, s:O*}", "name", field->name, "type",
										   type_name(type), "mode",
										   is_list ? "REPEATED" : "NULLABLE", "fields", nested)));
	}
	return fields;
}

/* REST resources hold their 64-bit numbers in strings. */
static int
field_number(const json_t *field, const char *key)
{
	const char *text = net_json_string(field, key);
	int64 number =
		text != NULL ? strtoi64(text, NULL, 10) : json_integer_value(json_object_get(field, key));

	return (int) Min(Max(number, 0), PG_INT32_MAX);
}

static LogicalType *
field_from_json(const json_t *json)
{
	const char *name = net_json_string(json, "name");
	const char *type_text = net_json_string(json, "type");
	const char *mode = net_json_string(json, "mode");
	LogicalType *type;

	if (name == NULL || type_text == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("BigQuery described a column without its name or type"));
	type = type_names_find(type_names, type_text);
	type->max_length = field_number(json, "maxLength");
	if (type->kind == LOGICAL_STRUCT)
		type = bigquery_fields_from_json(json_object_get(json, "fields"));
	else if (type->kind == LOGICAL_DECIMAL && field_number(json, "precision") > 0)
	{
		type->precision = field_number(json, "precision");
		type->scale = field_number(json, "scale");
	}

	if (mode != NULL && pg_strcasecmp(mode, "REPEATED") == 0)
		type = logical_list_of(type);
	type->name = pstrdup(name);
	type->required = mode != NULL && pg_strcasecmp(mode, "REQUIRED") == 0;
	type->has_default = net_json_string(json, "defaultValueExpression") != NULL;
	return type;
}

LogicalType *
bigquery_fields_from_json(const json_t *fields)
{
	LogicalType *table = logical_type(LOGICAL_STRUCT);

	check_stack_depth();
	for (size_t i = 0; i < json_array_size(fields); i++)
		table->members = lappend(table->members, field_from_json(json_array_get(fields, i)));
	return table;
}
