/*
 * types.c
 *		Delta's types, as far as Zerobus writes them.
 *
 * Three kinds are STRING unless the job or the table says otherwise.  Delta has no TIME, Zerobus
 * does not promise to take DECIMAL, and VARIANT rounds long numbers and drops repeated keys.
 */
#include "postgres.h"

#include "base/text.h"
#include "format/change_view.h"
#include "row/type_names.h"
#include "zerobus/names.h"
#include "zerobus/table.h"
#include "zerobus/types.h"

#define MAX_PRECISION 38

/* Protobuf reserves the field numbers from 19,000. */
#define MAX_POSITION 10000

static const NamedType type_names[] = {
	{"STRING", {LOGICAL_STRING}},
	{"BINARY", {LOGICAL_BYTES}},
	{"BOOLEAN", {LOGICAL_BOOL}},
	{"TINYINT", {LOGICAL_INT64, .narrow_bits = 8}},
	{"SMALLINT", {LOGICAL_INT64, .narrow_bits = 16}},
	{"INT", {LOGICAL_INT64, .narrow_bits = 32}},
	{"BIGINT", {LOGICAL_INT64}},
	{"FLOAT", {LOGICAL_FLOAT64, .narrow_bits = 32}},
	{"DOUBLE", {LOGICAL_FLOAT64}},
	{"DECIMAL", {LOGICAL_DECIMAL, MAX_PRECISION, 9}},
	{"DATE", {LOGICAL_DATE}},
	{"TIMESTAMP", {LOGICAL_TIMESTAMP}},
	{"TIMESTAMP_NTZ", {LOGICAL_DATETIME}},
	{"VARIANT", {LOGICAL_JSON}},
	{"STRUCT", {LOGICAL_STRUCT}},

	/* Spark's other names, and those that jobs for other sinks use. */
	{"BYTE", {LOGICAL_INT64, .narrow_bits = 8}},
	{"SHORT", {LOGICAL_INT64, .narrow_bits = 16}},
	{"INTEGER", {LOGICAL_INT64, .narrow_bits = 32}},
	{"LONG", {LOGICAL_INT64}},
	{"REAL", {LOGICAL_FLOAT64, .narrow_bits = 32}},
	{"NUMERIC", {LOGICAL_DECIMAL, MAX_PRECISION, 9}},
	{"BYTES", {LOGICAL_BYTES}},
	{"BOOL", {LOGICAL_BOOL}},
	{"INT64", {LOGICAL_INT64}},
	{"FLOAT64", {LOGICAL_FLOAT64}},
	{"DATETIME", {LOGICAL_DATETIME}},
	{"JSON", {LOGICAL_JSON}},
	{NULL},
};

static const char *
type_name(const LogicalType *type)
{
	return type_names_print(type_names, &zerobus_types, type);
}

static LogicalType *
parse_type(const char *text, const char *column)
{
	return type_names_parse(type_names, &zerobus_types, text, column);
}

void
zerobus_check_type(const char *type, const char *column)
{
	parse_type(type, column);
}

const TypeSystem zerobus_types = {
	.service = DATABRICKS,
	.min_year = 1,
	.max_year = 9999,
	.max_integer_digits = MAX_PRECISION,
	.max_scale = MAX_PRECISION,
	.max_precision = MAX_PRECISION,
	.max_struct_depth = 15,
	.max_json_depth = 500,
	.has_narrow_numbers = true,
	.kinds_as_string = 1 << LOGICAL_TIME | 1 << LOGICAL_DECIMAL | 1 << LOGICAL_JSON,
	.field_name = zerobus_column_name,
	.fold_name = zerobus_fold_name,
	.parse_type = parse_type,
	.type_name = type_name,
};

const char *
zerobus_type_sql(const LogicalType *type)
{
	return sql_type(&sql_dialect_databricks, &zerobus_types, type);
}

/* "bigint", "decimal(10,2)", "varchar(20)", "string collate UTF8_LCASE" */
static LogicalType *
scalar_from_text(const char *text)
{
	size_t length = strcspn(text, "( ");
	LogicalType *type = type_names_find(type_names, pnstrdup(text, length));
	char *rest = unconstify(char *, text + length);
	int64 size = *rest == '(' ? strtoi64(rest + 1, &rest, 10) : 0;
	int64 scale = *rest == ',' ? strtoi64(rest + 1, NULL, 10) : 0;

	if (type->kind == LOGICAL_STRING)
		type->max_length = Max(size, 0);
	else if (type->kind == LOGICAL_DECIMAL && size >= 1 && size <= MAX_PRECISION && scale >= 0 &&
			 scale <= size)
		*type = (LogicalType){LOGICAL_DECIMAL, (int) size, (int) scale};
	else if (type->kind == LOGICAL_DECIMAL || type->kind == LOGICAL_STRUCT)
		return logical_type(LOGICAL_UNSUPPORTED);
	return type;
}

static LogicalType *
as_field(LogicalType *type, const json_t *field)
{
	const char *name = net_json_string(field, "name");

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg(DATABRICKS " described a column without its name"));
	type->name = pstrdup(name);
	type->required = json_is_false(json_object_get(field, "nullable"));
	return type;
}

/* Spark's JSON for a type.  `depth` counts the structs around it, the table among them. */
static LogicalType *
type_from_json(const json_t *json, int depth, bool is_element)
{
	const char *kind = net_json_string(json, "type");
	const json_t *fields = json_object_get(json, "fields");
	LogicalType *type = logical_type(LOGICAL_UNSUPPORTED);

	if (json_is_string(json))
		return scalar_from_text(json_string_value(json));
	if (text_equal(kind, "array") && !is_element)
		return logical_list_of(type_from_json(json_object_get(json, "elementType"), depth, true));
	if (!text_equal(kind, "struct") || depth >= zerobus_types.max_struct_depth)
		return type;

	type->kind = LOGICAL_STRUCT;
	for (size_t i = 0; i < json_array_size(fields); i++)
	{
		const json_t *field = json_array_get(fields, i);
		LogicalType *member = type_from_json(json_object_get(field, "type"), depth + 1, false);

		type->members = lappend(type->members, as_field(member, field));
	}
	return type;
}

/* "type_text" abridges a large struct, and "type_json" calls a varchar a string. */
static LogicalType *
column_from_json(const json_t *column)
{
	const char *text = net_json_string(column, "type_text");
	const char *nested = net_json_string(column, "type_json");
	json_int_t position = json_integer_value(json_object_get(column, "position"));
	LogicalType *type = scalar_from_text(text != NULL ? text : "");

	if (type->kind == LOGICAL_UNSUPPORTED && nested != NULL &&
		(text == NULL || strchr(text, '<') != NULL))
	{
		const json_t *json = net_json_parse(nested, strlen(nested));
		bool is_wrapped = json_object_get(json, "name") != NULL;

		type = type_from_json(is_wrapped ? json_object_get(json, "type") : json, 1, false);
	}
	type->position = (int) Min(Max(position, 0), MAX_POSITION) + 1;
	return as_field(type, column);
}

static int
compare_positions(const ListCell *a, const ListCell *b)
{
	return ((LogicalType *) lfirst(a))->position - ((LogicalType *) lfirst(b))->position;
}

LogicalType *
zerobus_columns_from_json(const json_t *columns)
{
	LogicalType *table = logical_type(LOGICAL_STRUCT);

	for (size_t i = 0; i < json_array_size(columns); i++)
		table->members = lappend(table->members, column_from_json(json_array_get(columns, i)));
	list_sort(table->members, compare_positions);
	return table;
}
