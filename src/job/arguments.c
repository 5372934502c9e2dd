/*
 * arguments.c
 *		The arguments of rivet's SQL functions, none of which is STRICT.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/text.h"
#include "job/arguments.h"

static void
require_argument(FunctionCallInfo fcinfo, int position, const char *name)
{
	if (PG_ARGISNULL(position))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" must not be null", name), errhint("Give it a value."));
}

char *
argument_optional_text(FunctionCallInfo fcinfo, int position)
{
	return PG_ARGISNULL(position) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(position));
}

char *
argument_text(FunctionCallInfo fcinfo, int position, const char *name)
{
	require_argument(fcinfo, position, name);
	return argument_optional_text(fcinfo, position);
}

char *
argument_json(FunctionCallInfo fcinfo, int position, const char *name)
{
	require_argument(fcinfo, position, name);
	return DatumGetCString(DirectFunctionCall1(jsonb_out, PG_GETARG_DATUM(position)));
}

char *
argument_label(char *label, const char *what, size_t max_bytes)
{
	if (text_trim(label)[0] == '\0' || strlen(label) > max_bytes)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("%s is blank or too long", what),
				errhint("Use 1 to %zu bytes.", max_bytes));
	return label;
}
