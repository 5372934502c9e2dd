/*
 * schema.c
 *		BigQuery's types, and a table's schema in its REST form.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/text.h"
#include "bigquery/names.h"
#include "bigquery/schema.h"

#define NUMERIC_PRECISION 38
#define NUMERIC_SCALE 9
#define BIGNUMERIC_PRECISION 76
#define BIGNUMERIC_SCALE 38

/* A type's first entry is the name that we use.  Users may also write PostgreSQL's names. */
static const struct
{
	const char *name;
	LogicalType type;
} type_names[] = {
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
	{"STRUCT", {LOGICAL_STRUCT}},
	{"BOOLEAN", {LOGICAL_BOOL}},
	{"INTEGER", {LOGICAL_INT64}},
	{"INT", {LOGICAL_INT64}},
	{"BIGINT", {LOGICAL_INT64}},
	{"FLOAT", {LOGICAL_FLOAT64}},
	{"DECIMAL", {LOGICAL_DECIMAL, NUMERIC_PRECISION, NUMERIC_SCALE}},
	{"BIGDECIMAL", {LOGICAL_DECIMAL, BIGNUMERIC_PRECISION, BIGNUMERIC_SCALE}},
	{"TEXT", {LOGICAL_STRING}},
	{"BYTEA", {LOGICAL_BYTES}},
	{"JSONB", {LOGICAL_JSON}},
	{"TIMESTAMPTZ", {LOGICAL_TIMESTAMP}},
};

static LogicalType *
type_named(const char *name)
{
	LogicalType *type = logical_type(LOGICAL_UNSUPPORTED);

	for (size_t i = 0; i < lengthof(type_names); i++)
	{
		if (pg_strcasecmp(type_names[i].name, name) == 0)
			*type = type_names[i].type;
	}
	return type;
}

static const char *
type_name(const LogicalType *type)
{
	if (type->kind == LOGICAL_LIST)
		return psprintf("ARRAY<%s>", type_name(linitial(type->members)));
	for (size_t i = 0; i < lengthof(type_names); i++)
	{
		const LogicalType *named = &type_names[i].type;

		if (named->kind == type->kind && type->scale <= named->scale &&
			type->precision - type->scale <= named->precision - named->scale)
			return type_names[i].name;
	}
	return "a type that rivet does not write";
}

static LogicalType *
parse_type(const char *text, const char *column)
{
	char *name = text_trim(text);
	size_t length = strlen(name);
	size_t opening = strlen("ARRAY<");
	bool is_list = pg_strncasecmp(name, "ARRAY<", opening) == 0 && name[length - 1] == '>';
	LogicalType *type;
	List *choices = NIL;

	if (is_list)
		name = text_trim(pnstrdup(name + opening, length - opening - 1));
	type = type_named(name);
	if (type->kind != LOGICAL_UNSUPPORTED && type->kind != LOGICAL_STRUCT)
		return is_list ? logical_list_of(type) : type;

	for (int i = 0; type_names[i].type.kind != LOGICAL_STRUCT; i++)
		choices = lappend(choices, unconstify(char *, type_names[i].name));
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("\"%s\" is not a BigQuery type that column \"%s\" can be given", text, column),
			errhint_nearest(name, lappend(choices, "ARRAY<type>"), "types"));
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
	type = type_named(type_text);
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
