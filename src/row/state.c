/*
 * state.c
 *		The notes that sources and sinks keep in the catalog: JSON objects whose values are strings.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/json.h"

#include "base/config.h"
#include "row/state.h"

char *
state_get(const char *state, const char *key)
{
	return state != NULL ? config_scalar(config_parse(state, "state"), key) : NULL;
}

static Datum
parse(const char *json)
{
	return DirectFunctionCall1(jsonb_in, CStringGetDatum(json));
}

/* The result is in jsonb's own spelling, so equal states are equal strings. */
char *
state_put(const char *state, const char *key, const char *value)
{
	Datum object = parse(state != NULL ? state : "{}");
	StringInfoData entry;

	if (value == NULL)
		object = DirectFunctionCall2(jsonb_delete, object, CStringGetTextDatum(key));
	else
	{
		initStringInfo(&entry);
		appendStringInfoChar(&entry, '{');
		escape_json(&entry, key);
		appendStringInfoChar(&entry, ':');
		escape_json(&entry, value);
		appendStringInfoChar(&entry, '}');
		object = DirectFunctionCall2(jsonb_concat, object, parse(entry.data));
	}
	return DatumGetCString(DirectFunctionCall1(jsonb_out, object));
}
