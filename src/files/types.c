/*
 * types.c
 *		The types of Parquet files: what the format allows, and its readers get back exactly.
 */
#include "postgres.h"

#include "utils/formatting.h"

#include "files/types.h"
#include "row/type_names.h"

/* DuckDB reads a wider decimal as a double. */
#define MAX_PRECISION 38

/* The first few only follow from a source's type, and a job cannot ask for them. */
#define NARROW_TYPES 3

static const NamedType type_names[] = {
	{"INT16", {LOGICAL_INT64, .narrow_bits = 16}},
	{"INT32", {LOGICAL_INT64, .narrow_bits = 32}},
	{"FLOAT32", {LOGICAL_FLOAT64, .narrow_bits = 32}},
	{"STRING", {LOGICAL_STRING}},
	{"BYTES", {LOGICAL_BYTES}},
	{"BOOL", {LOGICAL_BOOL}},
	{"INT64", {LOGICAL_INT64}},
	{"FLOAT64", {LOGICAL_FLOAT64}},
	{"NUMERIC", {LOGICAL_DECIMAL, MAX_PRECISION, 9}},
	{"DATE", {LOGICAL_DATE}},
	{"TIME", {LOGICAL_TIME}},
	{"DATETIME", {LOGICAL_DATETIME}},
	{"TIMESTAMP", {LOGICAL_TIMESTAMP}},
	{"JSON", {LOGICAL_JSON}},
	{"RECORD", {LOGICAL_STRUCT}},
	{NULL},
};

static const char *
type_name(const LogicalType *type)
{
	return type_names_print(type_names, &files_types, type);
}

static LogicalType *
parse_type(const char *text, const char *column)
{
	return type_names_parse(type_names + NARROW_TYPES, &files_types, text, column);
}

static const char *
field_name(const char *source_name)
{
	return source_name;
}

/* The format tells letter case apart, but DuckDB and Spark do not. */
static const char *
fold_name(const char *name)
{
	return asc_tolower(name, strlen(name));
}

const TypeSystem files_types = {
	.service = "Parquet",
	.min_year = -4712,
	.max_year = 294246, /* the last that 64 bits of microseconds since 1970 hold whole */
	.max_integer_digits = MAX_PRECISION,
	.max_scale = MAX_PRECISION,
	.max_precision = MAX_PRECISION,
	.max_struct_depth = 30, /* with lists between them, within pyarrow's 100 levels */
	.max_json_depth = 5000,
	.has_narrow_numbers = true,
	.keeps_json_text = true,
	.has_list_nulls = true,
	.field_name = field_name,
	.fold_name = fold_name,
	.parse_type = parse_type,
	.type_name = type_name,
};
