/*
 * params.c
 *		A query's parameters: the job's "params", and the bookmark.
 */
#include "postgres.h"

#include <ctype.h>

#include "utils/fmgrprotos.h"

#include "base/text.h"
#include "spanner/params.h"
#include "spanner/parse.h"

#define MAX_PARAMS 900
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"
#define MICROSECOND_LENGTH (sizeof("2000-01-01T00:00:00.000000") - 1)

/* As in JSON itself, 1 is an integer and 1.0 is not. */
static SpannerParam *
number_param(Config *params, const char *name, Numeric number)
{
	char *text = DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(number)));
	bool is_integer = strchr(text, '.') == NULL;
	SpannerParam *param = spanner_param(name, is_integer ? SPANNER_INT64 : SPANNER_FLOAT64);
	int64 integer;

	if (is_integer && !spanner_parse_int64(wire_of(text, strlen(text)), &integer))
		config_reject(params, name, "It does not fit INT64.",
					  "Give it as a string, and cast it in the query.");
	if (is_integer)
		spanner_param_set_text(param, text);
	else
		spanner_param_set_number(
			param, DatumGetFloat8(DirectFunctionCall1(numeric_float8, NumericGetDatum(number))));
	return param;
}

static SpannerParam *
read_param(Config *params, const char *name, const JsonbValue *value)
{
	SpannerParam *param;

	if (value->type == jbvNumeric)
		return number_param(params, name, value->val.numeric);
	if (value->type != jbvString && value->type != jbvBool)
		config_reject(params, name, "A parameter is a string, a number or a boolean.",
					  "Write a list or a struct in the query itself.");

	param = spanner_param(name, value->type == jbvBool ? SPANNER_BOOL : SPANNER_STRING);
	if (value->type == jbvBool)
		spanner_param_set_bool(param, value->val.boolean);
	else
		spanner_param_set_text(param, pnstrdup(value->val.string.val, value->val.string.len));
	return param;
}

List *
spanner_read_params(Config *source, bool reserve_bookmark)
{
	Config *config = config_object(source, "params");
	List *names = config != NULL ? config_keys(config) : NIL;
	List *params = NIL;
	ListCell *cell;

	if (list_length(names) > MAX_PARAMS)
		config_reject(source, "params", psprintf("It has more than %d entries.", MAX_PARAMS),
					  "Write some of the values in the query itself.");
	foreach(cell, names)
	{
		const char *name = lfirst(cell);
		JsonbValue *value = config_value(config, name);

		if (name[0] == '\0' || isdigit((unsigned char) name[0]) ||
			name[strspn(name, NAME_CHARACTERS)] != '\0')
			config_reject(
				config, name,
				"A parameter's name has letters, digits and underscores, and no digit first.",
				"Leave out the @.  In the PostgreSQL dialect, $1 is named \"p1\".");
		if (reserve_bookmark && pg_strcasecmp(name, "bookmark") == 0)
			config_reject(config, name, "An incremental job sets @bookmark itself.",
						  "Give its first value as \"initial_value\" in \"replication\".");
		if (value != NULL)
			params = lappend(params, read_param(config, name, value));
	}
	return params;
}

char *
spanner_params_text(List *params)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, params)
	{
		const SpannerParam *param = lfirst(cell);
		uint8 *bytes = palloc(spanner__value__get_packed_size(&param->value));

		appendStringInfo(&text, "%s=%s,", param->name,
						 text_base64(bytes, spanner__value__pack(&param->value, bytes)));
	}
	return text.data;
}

int
spanner_free_param_number(List *params)
{
	long greatest = 0;
	ListCell *cell;

	foreach(cell, params)
	{
		const char *name = ((SpannerParam *) lfirst(cell))->name;
		long number = pg_ascii_tolower(name[0]) == 'p' ? strtol(name + 1, NULL, 10) : 0;

		if (number <= PG_INT16_MAX)
			greatest = Max(greatest, number);
	}
	return (int) greatest + 1;
}

SpannerParam *
spanner_bound_param(const char *name, const char *column, const SpannerType *type,
					const char *bound)
{
	SpannerParam *param = spanner_param(name, type->code);

	param->type.type_annotation = type->annotation;
	switch (type->code)
	{
		case SPANNER_FLOAT32:
			spanner_param_set_number(param, strtof(bound, NULL));
			break;
		case SPANNER_FLOAT64:
			spanner_param_set_number(param, strtod(bound, NULL));
			break;
		case SPANNER_TIMESTAMP:
			/* Not everything takes nanoseconds, and the rows that this lets through are dropped. */
			spanner_param_set_text(param, strlen(bound) > MICROSECOND_LENGTH
											  ? psprintf("%.*sZ", (int) MICROSECOND_LENGTH, bound)
											  : bound);
			break;
		case SPANNER_INT64:
		case SPANNER_NUMERIC:
		case SPANNER_DATE:
		case SPANNER_STRING:
		case SPANNER_UUID:
			spanner_param_set_text(param, bound);
			break;
		default:
			ereport(
				ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" has a Spanner type that cannot be a cursor", column),
				errhint("Choose a time, date, number or string that rises as rows are written."));
	}
	return param;
}
